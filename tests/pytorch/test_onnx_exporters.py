"""Files from PyTorch's two exporters import into models that give the module's outputs."""

import numpy as np
import pytest

import fastnn as fnn
from reference.checks import assert_close

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Formula(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def normed(inputs, outputs, kernel, stride=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def block(inputs, outputs, stride):
    body = nn.Sequential(normed(inputs, outputs, 3, stride), nn.ReLU(), normed(outputs, outputs, 3))
    shortcut = normed(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
    return Formula(lambda x, f, g: torch.relu(f(x) + g(x)), body, shortcut)


def standardize(x):
    return (x - torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1)) / 0.25


# name: (the shape of a sample, the modules, the layers of the channels-last import)
# fmt: off
NETWORKS = {
    "mlp": ((9,), lambda: [
        nn.Linear(9, 12), nn.GELU(), nn.BatchNorm1d(12), nn.Linear(12, 8, bias=False),
        nn.LayerNorm(8), nn.SiLU(), nn.Dropout(), nn.Linear(8, 8), nn.Softplus(2), nn.Softplus(),
        nn.Linear(8, 1), Formula(lambda x: x.squeeze(1)),
    ], "Dense GELU BatchNorm Dense LayerNorm SiLU Dense Softplus Softplus Dense"),
    "cnn": ((3, 15, 12), lambda: [
        Formula(standardize), nn.Conv2d(3, 6, 4, padding="same"), nn.LeakyReLU(0.2),
        nn.MaxPool2d(2, ceil_mode=True), nn.ZeroPad2d((0, 1, 2, 0)),
        nn.Conv2d(6, 4, 3, dilation=(2, 1), groups=2), nn.ELU(), nn.AvgPool2d(3, 2, 1),
        Formula(lambda x: x.view(x.size(0), -1)), nn.Linear(36, 5), nn.LogSoftmax(1),
    ], "Rescale Conv2d LeakyReLU MaxPool2d Conv2d ELU AvgPool2d Flatten Dense LogSoftmax"),
    "cnn-1d": ((2, 20), lambda: [
        nn.Conv1d(2, 5, 3), nn.ReLU(), nn.BatchNorm1d(5), nn.MaxPool1d(2), nn.Conv1d(5, 4, 3),
        nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(4, 3), nn.Softmax(1),
    ], "Conv1d ReLU BatchNorm MaxPool1d Conv1d GlobalAvgPool Dense Softmax"),
    "autoencoder": ((1, 16, 16), lambda: [
        nn.Conv2d(1, 4, 3, 4, 1), nn.ReLU(), nn.Flatten(), nn.Linear(64, 5), nn.Linear(5, 24),
        nn.Tanh(), Formula(lambda x: x.view(-1, 6, 2, 2)), nn.Upsample(scale_factor=2),
        nn.Upsample(size=(8, 8)), nn.ConvTranspose2d(6, 1, 3, 2, 1, 1), nn.Sigmoid(),
    ], "Conv2d ReLU Flatten Dense Dense Tanh Reshape Upsample Upsample ConvTranspose2d Sigmoid"),
    "resnet": ((3, 32, 32), lambda: [
        normed(3, 8, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1), block(8, 8, 1), block(8, 16, 2),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10),
    ], "Conv2d ReLU MaxPool2d Residual ReLU Residual ReLU GlobalAvgPool Dense"),
}
# fmt: on

FREE = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
# name: (the rows of the example, the options of torch.onnx.export)
EXPORTERS = {
    "dynamo": (1, {"dynamo": True}),
    "dynamo-free-batch": (2, {"dynamo": True, "dynamic_shapes": ({0: "n"},)}),
    "torchscript": (2, {"dynamo": False}),
    "torchscript-free-batch": (1, {"dynamo": False, **FREE}),
    "opset-9": (1, {"dynamo": False, "opset_version": 9}),
    "opset-11": (2, {"dynamo": False, "opset_version": 11, **FREE}),
    "opset-13": (3, {"dynamo": False, "opset_version": 13}),
}


def build(modules):
    """With statistics and scales away from 0 and 1, where leaving them out would not show."""
    torch.manual_seed(0)
    module = nn.Sequential(*modules()).eval().requires_grad_(False)
    for values in module.state_dict().values():
        if values.ndim == 1:
            values += torch.rand(values.shape) / 2
    return module


# The newer exporter takes seconds a file, and a free batch changes only shape arithmetic.
CASES = [
    (name, exporter)
    for name in NETWORKS
    for exporter in EXPORTERS
    if exporter != "dynamo-free-batch" or name in ("cnn", "autoencoder")
]


@pytest.mark.parametrize(("name", "exporter"), CASES)
def test_network(name, exporter, tmp_path, rng):
    (shape, modules, layers), (rows, options) = NETWORKS[name], EXPORTERS[exporter]
    module, path = build(modules), tmp_path / "model.onnx"
    torch.onnx.export(module, (torch.zeros(rows, *shape),), path, verbose=False, **options)
    assert (tmp_path / "model.onnx.data").exists() == options["dynamo"]

    x = rng.standard_normal((5, *shape), np.float32)
    expected = module(torch.from_numpy(x)).numpy()
    expected = expected if expected.ndim > 1 else expected[:, None]
    model, last = fnn.from_onnx(path), fnn.from_onnx(path, channels_last=True)
    assert_close(model.predict(x), expected)
    assert_close(last.predict(np.moveaxis(x, 1, -1)), np.moveaxis(expected, 1, -1))
    assert [type(layer).__name__ for layer in last.layers] == layers.split()
    assert repr(model).count("Permute") == (len(shape) > 1 and shape[0] > 1)


def test_a_graph_that_the_exporter_has_not_optimized(tmp_path):
    module, x = build(NETWORKS["mlp"][1]), torch.rand(3, 9)
    module.append(Formula(lambda x: x.view(-1, 1, 1))).append(nn.Conv1d(1, 2, 1, bias=False))
    torch.onnx.export(module.eval(), (x,), tmp_path / "model.onnx", optimize=False, verbose=False)
    model = fnn.from_onnx(tmp_path / "model.onnx")
    assert_close(model.predict(x.numpy()), module(x).detach().numpy())


@pytest.mark.parametrize("name", ["cnn", "autoencoder"])
def test_an_imported_model_trains_as_the_module_does(name, tmp_path):
    shape, modules, _ = NETWORKS[name]
    module, x = build(modules).requires_grad_(), torch.rand(8, *shape)
    y = torch.rand_like(module(x))
    torch.onnx.export(module, (x,), tmp_path / "model.onnx", dynamo=False)
    model, optimizer = (
        fnn.from_onnx(tmp_path / "model.onnx"),
        torch.optim.SGD(module.parameters(), 0.05),
    )
    for _ in range(5):
        optimizer.zero_grad()
        nn.functional.mse_loss(module(x), y).backward()
        optimizer.step()
        model.train_step(x.numpy(), y.numpy(), loss="mse", optimizer=fnn.SGD(0.05))
    assert_close(model.predict(x.numpy()), module(x).detach().numpy())
