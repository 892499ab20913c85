"""Imported graphs mean what they mean to ONNX Runtime, in few layers, or are refused by name."""

import math

import numpy as np
import pytest
from graphs import imported_like_the_runtime, kinds, run, write

import fastnn as fnn
from reference.checks import assert_close, assert_same_bits

IMAGES = "float[n, 3, 6, 8] x"
_rng = np.random.default_rng(1)
WEIGHTS = {
    "k": _rng.normal(size=(3, 3, 3, 3)) / 4,
    "k7": _rng.normal(size=(2, 3, 7, 7)),
    "w": _rng.normal(size=(5, 144)),
    "grow": _rng.normal(size=(144, 144)) / 12,
    "tokens": _rng.normal(size=(3, 4)),
    "flat": _rng.uniform(1, 2, 144),
    "channel": _rng.uniform(1, 2, (3, 1, 1)),
    "picture": _rng.uniform(1, 2, (6, 8)),
    "rows": _rng.uniform(1, 2, (2, 1, 1, 1)),
    "half": 0.5,
}
CONV = "Conv <pads = [1, 1, 1, 1]>"


def ints(name, *values):
    return (
        f"{name} = Constant <value = int64[{len(values)}] {{{str(values)[1:-1].rstrip(',')}}}> ()"
    )


PAD = f"{ints('p', 0, 0, 0, 1, 0, 0, 1, 2)} padded = Pad(a, p)"

# name: (nodes from x to y, the layers after the Permute that turns the input channels-last)
GRAPHS = {
    "flatten-after-convolution": (
        f"a = {CONV} (x, k) b = Flatten(a) c = Relu(b) y = Gemm <transB = 1> (c, w)",
        "Conv2d ReLU Flatten Dense",
    ),
    "normalized-features": (
        f"""a = {CONV} (x, k) b = Flatten(a) c = BatchNormalization(b, flat, flat, flat, flat)
        d = LayerNormalization(c, flat, flat) e = Mul(d, flat) y = Gemm <transB = 1> (e, w)""",
        "Conv2d Flatten BatchNorm LayerNorm Rescale Dense",
    ),
    "flatten-after-pooling-it-all": (
        "a = AveragePool <kernel_shape = [6, 8]> (x) b = Flatten(a) y = MatMul(b, tokens)",
        "AvgPool2d Flatten Dense",
    ),
    "shape-arithmetic": (
        f"""a = {CONV} (x, k) s = Shape(a) {ints("zero", 0)} {ints("rest", -1)} n = Gather(s, zero)
        t = Concat <axis = 0> (n, rest) b = Reshape(a, t) y = Gemm <transB = 1> (b, w)""",
        "Conv2d Flatten Dense",
    ),
    "decoder": (
        f"""a = {CONV} (x, k) b = Flatten(a) c = Gemm(b, grow, flat) d = Tanh(c)
        {ints("s", -1, 3, 6, 8)} e = Reshape(d, s) y = ConvTranspose(e, k)""",
        "Conv2d Flatten Dense Tanh Reshape ConvTranspose2d Permute",
    ),
    "patches-as-tokens": (
        f"""a = {CONV} (x, k) {ints("s", 0, 3, -1)} b = Reshape(a, s)
        c = Transpose <perm = [0, 2, 1]> (b) y = MatMul(c, tokens)""",
        "Conv2d Dense Reshape",
    ),
    "skip-from-the-input": (f"a = {CONV} (x, k) y = Add(x, a)", "Residual Permute"),
    "nested-skips": (
        f"a = {CONV} (x, k) b = {CONV} (a, k) c = Sub(a, b) y = Sum(c, x, x)",
        "Residual Permute",
    ),
    "normalized-input": (
        f"a = Sub(x, channel) b = Div(a, channel) c = {CONV} (b, k) y = Add(c, channel)",
        "Rescale Conv2d Permute",
    ),
    "a-number-per-pixel": (
        f"a = {CONV} (x, k) b = Mul(picture, a) y = {CONV} (b, k)",
        "Conv2d Flatten Rescale Reshape Conv2d Permute",
    ),
    "silu-and-mean": (
        f"""a = {CONV} (x, k) s = Sigmoid(a) b = Mul(s, a) {ints("axes", -1, -2)}
        y = ReduceMean <keepdims = 0> (b, axes)""",
        "Conv2d SiLU GlobalAvgPool",
    ),
    "softmax-over-channels": (
        f"a = {CONV} (x, k) y = Softmax <axis = 1> (a)",
        "Conv2d Softmax Permute",
    ),
    "pad-and-convolve": (f"a = Identity(x) {PAD} y = {CONV} (padded, k)", "Conv2d Permute"),
    "pad-and-pool": (
        f"a = {CONV} (x, k) {PAD} y = AveragePool <kernel_shape = [3, 3]> (padded)",
        "Conv2d AvgPool2d Permute",
    ),
    "pad-and-max-pool-after-relu": (
        f"c = {CONV} (x, k) a = Relu(c) {PAD} y = MaxPool <kernel_shape = [3, 3]> (padded)",
        "Conv2d ReLU MaxPool2d Permute",
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graph(name, path, rng):
    body, layers = GRAPHS[name]
    model = imported_like_the_runtime(write(path, IMAGES, body, **WEIGHTS), rng)
    assert kinds(model) == ["Permute", *layers.split()]

    x = rng.standard_normal((2, 3, 6, 8), np.float32)
    expected, last = run(path, x), fnn.from_onnx(path, channels_last=True)
    assert_close(last.predict(np.moveaxis(x, 1, -1)), np.moveaxis(expected, 1, -1))
    assert "Permute" not in kinds(last) or name == "patches-as-tokens"


def test_the_stem_of_a_resnet_keeps_its_own_padding(path, rng):
    body = "y = Conv <strides = [2, 2], pads = [3, 3, 3, 3]> (x, k7)"
    model = imported_like_the_runtime(write(path, IMAGES, body, **WEIGHTS), rng)
    assert model.layers[1] == fnn.Conv2d(2, 7, stride=2, padding=3, bias=False)


def draw_graph(rng):
    """Random reshapes and transposes, among operators that care where each element is."""
    lines, weights, shape = [], {}, (4, 6, 3)

    def add(operator, *constants):
        names = [f"c{len(weights) + index}" for index in range(len(constants))]
        weights.update(zip(names, constants, strict=True))
        lines.append(f"v{len(lines) + 1} = {operator} ({', '.join([f'v{len(lines)}', *names])})")

    def reshape(to):
        add("Reshape", [0, *to])
        return tuple(to)

    for kind in rng.integers(10, size=rng.integers(2, 10)):
        axis = int(rng.integers(len(shape)))
        if kind < 2:
            sizes = [math.prod(shape)]
            for _ in range(rng.integers(4)):
                part = int(rng.choice([n for n in range(1, 13) if sizes[-1] % n == 0]))
                sizes[-1:] = part, sizes[-1] // part
            shape = reshape(sizes)
        elif kind < 4:
            order = rng.permutation(len(shape))
            add(f"Transpose <perm = {[0, *(order + 1).tolist()]}>")
            shape = tuple(shape[index] for index in order)
        elif kind == 4:
            units = int(rng.choice([1, 4, 6]))
            add("MatMul", rng.normal(size=(shape[-1], units)) / shape[-1] ** 0.5)
            shape = (*shape[:-1], units)
        elif kind == 5:
            add("Add", rng.normal(size=[rng.choice([1, size]) for size in shape]))
        elif kind == 6:
            add(f"Softmax <axis = {axis + 1}>")
        elif kind == 7:
            add("ReduceMax" if rng.random() < 0.3 else "ReduceMean", [axis + 1])
            shape = (*shape[:axis], 1, *shape[axis + 1 :])
        elif kind == 8 and len(shape) in (2, 3):
            add("Conv", rng.normal(size=(4, shape[0], *[1] * len(shape[1:]))))
            shape = (4, *shape[1:])
        else:  # a skip connection around a branch that scrambles the order
            skip = f"v{len(lines)}"
            add(f"Transpose <perm = {[0, *range(len(shape), 0, -1)]}>")
            add("Tanh")
            reshape(shape)
            lines.append(f"v{len(lines) + 1} = Add (v{len(lines)}, {skip})")
    return " ".join([*lines, f"y = Identity(v{len(lines)})"]), weights


@pytest.mark.parametrize("seed", range(300))
def test_random_graph(seed, path):
    rng = np.random.default_rng(seed)
    body, weights = draw_graph(rng)
    print(body)  # shown on failure
    imported_like_the_runtime(write(path, "float[n, 4, 6, 3] v0", body, **weights), rng)


@pytest.mark.parametrize(
    ("rows", "target"), [(1, (1, -1)), (1, (144,)), (4, (4, -1)), ("n", (4, 144)), ("n", (1, -1))]
)
def test_a_batch_size_baked_into_reshape_is_set_free(rows, target, path, rng):
    body = f"{ints('s', *target)} a = Reshape(x, s) y = MatMul(a, grow)"
    model = fnn.from_onnx(write(path, f"float[{rows}, 3, 6, 8] x", body, **WEIGHTS))
    x = rng.standard_normal((7, 3, 6, 8))
    assert_close(model.predict(x), x.reshape(7, 144) @ WEIGHTS["grow"])


def test_a_file_for_one_row_may_squeeze_its_batch_axis_away(path, rng):
    body = (
        "a = GlobalAveragePool(x) b = Squeeze(a) c = MatMul(b, tokens) y = Softmax <axis = 0> (c)"
    )
    model = fnn.from_onnx(write(path, "float[1, 3, 6, 8] x", body, **WEIGHTS))
    x = rng.standard_normal((2, 3, 6, 8), np.float32)
    assert_close(model.predict(x), [run(path, row[None]) for row in x])


def test_an_imported_model_trains_saves_and_exports(path, tmp_path, rng):
    model = fnn.from_onnx(write(path, IMAGES, GRAPHS["normalized-features"][0], **WEIGHTS), seed=0)
    x = rng.standard_normal((40, 3, 6, 8), np.float32)
    history = model.fit(
        x,
        np.arange(40) % 5,
        loss="cross_entropy",
        optimizer=fnn.Adam(0.01),
        epochs=30,
        verbose=False,
    )
    assert history["loss"][-1] < history["loss"][0] / 2
    model.save(tmp_path / "model.safetensors")
    assert_same_bits(fnn.load(tmp_path / "model.safetensors").predict(x), model.predict(x))
    model.to_onnx(path)
    assert_close(run(path, x), model.predict(x))


def test_a_final_sigmoid_on_images_is_known_to_the_binary_loss(path, rng):
    model = fnn.from_onnx(write(path, IMAGES, f"a = {CONV} (x, k) y = Sigmoid(a)", **WEIGHTS))
    x = rng.standard_normal((2, 3, 6, 8), np.float32)
    loss = model.evaluate(x, np.ones_like(x), loss="binary_cross_entropy")["loss"]
    assert loss == pytest.approx(-np.log(run(path, x)).mean(), rel=1e-5)


def test_cross_entropy_refuses_classes_on_axis_1(path):
    write(path, IMAGES, f"a = {CONV} (x, k) y = Softmax <axis = 1> (a)", **WEIGHTS)
    x = np.ones((2, 3, 6, 8))
    with pytest.raises(ValueError, match="import the model with channels_last=True"):
        fnn.from_onnx(path).evaluate(x, x / 3, loss="cross_entropy")
    model, last = fnn.from_onnx(path, channels_last=True), np.moveaxis(x, 1, -1)
    loss = model.evaluate(last, last / 3, loss="cross_entropy")["loss"]
    assert loss == pytest.approx(-np.log(run(path, x.astype(np.float32))).mean(), rel=1e-5)


def test_free_sizes_come_from_input_shape(path):
    write(path, "float[n, 3, h, w] x", f"y = {CONV} (x, k)", **WEIGHTS)
    assert fnn.from_onnx(path, input_shape=(3, 5, 4)).output_shape == (3, 5, 4)
    assert fnn.from_onnx(path, input_shape=(5, 4, 3), channels_last=True).output_shape == (5, 4, 3)
    with pytest.raises(ValueError, match=r"\(3, None, None\); give .* input_shape="):
        fnn.from_onnx(path)
    with pytest.raises(ValueError, match=r"got input_shape=\(5, 4, 3\)"):
        fnn.from_onnx(path, input_shape=(5, 4, 3))


def test_output_chooses_a_value_and_drops_the_other_nodes(path):
    write(path, "float[n, 2] x", "y = Relu(x) z = Cos(y)", y="float[] y, float[] z")
    assert kinds(fnn.from_onnx(path, output="y")) == ["ReLU"]
    with pytest.raises(ValueError, match=r"outputs \['y', 'z'\]; choose one with output="):
        fnn.from_onnx(path)
    with pytest.raises(ValueError, match="computes no value 'w'"):
        fnn.from_onnx(path, output="w")


def test_the_dtype_follows_the_file(path):
    write(path, "double[n, 2] x", "y = Relu(x)", y="double[] y")
    assert fnn.from_onnx(path).dtype == "float64"
    assert fnn.from_onnx(path, dtype="float32").dtype == "float32"


POOL = "kernel_shape = [3, 3]"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Cos(x) y = HardSwish(a)", "does not support: Cos, HardSwish"),
        ("y = com.example.Relu(x)", "does not support: com.example.Relu"),
        ("y = Concat <axis = 1> (x, x)", "Concat node 'y': .* only on constants"),
        ("y = Relu <slope = 2> (x)", "Relu node 'y': its attribute slope is not supported"),
        ("y = Relu(x, half)", "its input 'half' is not supported"),
        ('y = Gelu <approximate = "tanh"> (x)', "approximate='tanh' is not supported"),
        (f"y = MaxPool <{POOL}, dilations = [2, 2]> (x)", r"dilations=\[2, 2\] is not supported"),
        (f"a, y = MaxPool <{POOL}> (x)", "second output"),
        ('y = Resize <mode = "linear"> (x)', "mode='linear' is not supported"),
        ("y = BatchNormalization <training_mode = 1> (x)", "training_mode=1 is not supported"),
        ("y, mean, var = BatchNormalization(x)", "export the model in evaluation mode"),
        ('y = Conv <auto_pad = "VALID", pads = [1, 1, 1, 1]> (x, k)', "exclude each other"),
        ("y = Cast <to = 7> (x)", "to=INT64 is not supported"),
        ("y = Softmax <axis = 0> (x)", "mixes the rows"),
        ("y = ReduceMean(x)", "mixes the rows"),
        ("y = Transpose(x)", "moves the batch axis"),
        (f"{ints('s', -1, 8)} y = Reshape(x, s)", "must keep the batch on axis 0"),
        (f"{ints('s', 2, -1)} y = Reshape(x, s)", "must keep the batch on axis 0"),
        ("y = Add(x, rows)", "must be the same for all rows"),
        ("a = Tanh(x) y = Mul(x, a)", "Mul node 'y': its input 'a' must be a constant"),
        ("y = Div(half, x)", "only a division by constants"),
        ("n = Shape <end = 1> (x) m = Cast <to = 1> (n) y = Div(x, m)", "'m' must be a constant"),
        ("a = GlobalAveragePool(x) y = Add(x, a)", "expected one shape"),
        (f"a = {CONV} (x, k) b = Tanh(a) c = Add(x, b) y = Add(c, a)", "may only nest"),
        (f"a = Tanh(x) {PAD} y = Relu(padded)", "follows a Pad"),
        (f"a = Tanh(x) {PAD} y = MaxPool <{POOL}> (padded)", "could be the maximum"),
        (f'{ints("p", *[0, 0, 1, 1] * 2)} y = Pad <mode = "edge"> (x, p)', "mode='edge'"),
        ("y = Conv <group = 3> (x, k)", "its weight does not fit"),
        ("y = Conv <strides = [0, 1]> (x, k)", r"strides=\[0, 1\] must be"),
        ("y = Conv(x, nothing)", "its input 'nothing' is missing"),
        ("y = Conv(x)", "it lacks input 1"),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_name(body, message, path):
    write(path, IMAGES, body, **WEIGHTS)
    with pytest.raises(ValueError, match=f"cannot import '.*model.onnx': .*{message}"):
        fnn.from_onnx(path)


@pytest.mark.parametrize(
    ("inputs", "body", "message"),
    [
        ("float[n, 2] a, float[n, 2] b", "y = Add(a, b)", r"inputs \['a', 'b'\], expected exactly"),
        ("int64[n, 2] x", f"{ints('two', 2)} y = Div(x, two)", "computes in INT64"),
        ("float[n, 1, 2, 2, 2] x", "y = MaxPool(x)", "only 1 or 2 spatial axes"),
    ],
)
def test_inputs_that_a_model_cannot_have_are_refused(inputs, body, message, path):
    with pytest.raises(ValueError, match=message):
        fnn.from_onnx(write(path, inputs, body))
