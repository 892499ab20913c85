"""The model as users see it. Each method hands its job to the module that does it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from . import arguments, devices, embedding, feeds, files, probabilities, snapshot, training
from .arrays import Array, Columns, Shape
from .callbacks import Callback
from .engine import Engine, State
from .graph import Graph
from .history import History
from .layers.base import Layer, layer_tuple
from .losses import CustomLoss, Loss, LossFunction, LossLike
from .optimizers import Optimizer
from .progress import Progress
from .samples import Reader
from .summary import Text, summarize
from .weighting import ClassWeights

_M = TypeVar("_M", bound="Model")


class Model:
    """A network with its weights, optimizer state and random state.

    Build one with `Sequential`, `MLP` or `AutoEncoder`. Arrays are channels-last and have a batch
    axis; lists, data frames and memory maps serve as well.
    """

    _kind: ClassVar[str] = "Sequential"  # the class that `load` gives back
    _engine: Engine

    def __init__(self) -> None:
        raise TypeError("Model is a base class; build a model with Sequential, MLP or AutoEncoder")

    @classmethod
    def _around(cls: type[_M], engine: Engine) -> _M:
        model = cls.__new__(cls)
        model._engine = engine
        return model

    # Training

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        loss: LossLike | None = None,
        optimizer: Optimizer | None = None,
        epochs: int = 1,
        batch_size: int = 32,
        validation_data: Any = None,
        validation_split: float | None = None,
        shuffle: bool = True,
        sample_weight: Any = None,
        class_weight: Any = None,
        metrics: str | Sequence[str] | None = None,
        callbacks: Callback | Iterable[Callback] | None = None,
        verbose: bool = True,
        comm: Any = None,
    ) -> History:
        """Train for `epochs` further epochs, and return their scores.

        An omitted `loss` or `optimizer` is the previous one; the first optimizer is Adam(1e-3).
        `x` may be a re-iterable of (x, y) or (x, y, sample_weight) batches, which then sets the
        batch size and the order itself. `validation_data` is such a tuple or such a source;
        `validation_split` holds out that share of the rows instead, the same rows on every fit.
        `class_weight` is a dict, a sequence or "balanced". `metrics` are "accuracy" (the default
        for classes), "mae" and "r2". With an mpi4py communicator as `comm`, its ranks train rank
        0's model together: each passes its own shard of the data, and `batch_size` is per rank.
        """
        with training.team(self, comm) as team:
            reader = Reader(self._engine, loss, metrics)
            shuffle = arguments.flag("shuffle", shuffle)
            watchers = [Progress()] * bool(verbose) + training.as_callbacks(callbacks)
            weights = team.weights(reader.task, class_weight)
            data = feeds.fit_feeds(
                reader, weights, (x, y, sample_weight), validation_data, validation_split, shuffle
            )
            return team.fit(self, *data, optimizer, epochs, batch_size, shuffle, watchers).run()

    def train_step(
        self,
        x: Any,
        y: Any = None,
        *,
        loss: LossLike | None = None,
        optimizer: Optimizer | None = None,
        sample_weight: Any = None,
        class_weight: Any = None,
    ) -> float:
        """Make one update from all of `x`, and return the loss before it."""
        feed = feeds.batch_feed(Reader(self._engine, loss), x, y, sample_weight, class_weight)
        return training.step(feed, optimizer)

    def gradients(
        self,
        x: Any,
        y: Any = None,
        *,
        loss: LossLike | None = None,
        sample_weight: Any = None,
        class_weight: Any = None,
    ) -> tuple[float, dict[str, Array]]:
        """The loss and the gradients that `train_step` would compute. Nothing changes."""
        feed = feeds.batch_feed(Reader(self._engine, loss), x, y, sample_weight, class_weight)
        value, gradients = training.gradients(feed)
        if not devices.is_on_gpu(x):  # though the feed may have copied it there
            gradients = {name: devices.on_host(array) for name, array in gradients.items()}
        return value, gradients

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        *,
        loss: LossLike | None = None,
        metrics: str | Sequence[str] | None = None,
        sample_weight: Any = None,
        class_weight: Any = None,
    ) -> dict[str, float]:
        """The "loss" and the metrics on arrays or a source of batches. Nothing changes."""
        reader = Reader(self._engine, loss, metrics)
        feed = feeds.open_feed(reader, ClassWeights(reader.task, class_weight), x, y, sample_weight)
        return reader.task.report(feed.evaluate())

    # Prediction

    def predict(self, x: Any) -> Array:
        """The last layer's output: (n, *input_shape) -> (n, *output_shape)."""
        network = self._engine.network
        y = network.predict_array(x)  # one small row takes less time than the gate does
        return network.predict(self._engine.inputs(x)) if y is None else y

    def predict_proba(self, x: Any) -> Array:
        """Probabilities in the output's shape, as the final activation or stored loss implies."""
        return probabilities.probabilities(self._engine, self._engine.inputs(x))

    def predict_classes(self, x: Any) -> Array:
        """The likeliest class, or 0 or 1 for each yes-or-no output. One output gives (n,)."""
        return probabilities.classes(self._engine, self.predict_proba(x))

    def jacobian(self, x: Any) -> Array:
        """The derivative of each output by each input: (n, *output_shape, *input_shape)."""
        return self._engine.network.jacobian(self._engine.inputs(x))

    # The feature map

    def features(self, x: Any, layer: int | str | None = None) -> Array:
        """The input of the last dense layer, or the output of the layer at position `layer`."""
        engine, graph = self._engine, self._engine.graph
        value = graph.starts[graph.head()] if layer is None else graph.output_of(layer)
        return engine.network.predict(engine.inputs(x), 0, value)

    def with_head(self, *layers: Layer) -> Model:
        """A copy with `layers` in place of the last dense layer and all after it.

        The other layers keep their weights and stay frozen if they were. The copy has no loss or
        optimizer yet.
        """
        from .networks import Sequential  # which is built on this module

        old, head = self._engine, self._engine.graph.head()
        graph = Graph(old.graph.layers[:head] + layer_tuple("layers", layers))
        new = Engine(graph, old.input_shape, old.dtype, old.seed, gpu=old.gpu)
        new.write(old.read(nodes=graph.starts[head]))
        new.state = State(
            old.state.split_seed, frozen=min(old.state.frozen, head), columns=old.state.columns
        )
        return Sequential._around(new)

    def freeze(self: _M, until: int | None = None) -> _M:
        """Fix the weights and statistics of all layers before a position, and return the model.

        The default position is the last dense layer's. `until=0` releases all; releasing any
        layer resets the optimizer's moments.
        """
        engine, count = self._engine, len(self.layers)
        until = engine.graph.head() if until is None else until
        until = arguments.whole("until", until, -count, count)
        engine.adopt(engine.state._replace(frozen=until + count if until < 0 else until))
        return self

    # Weights and facts

    def get_weights(self) -> dict[str, Array]:
        """Copies of all weights and running statistics, keyed by position: "0.weight"."""
        return self._engine.read()

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Set all or some of the arrays that `get_weights` gives."""
        if not isinstance(weights, Mapping):
            kind = type(weights).__name__
            raise TypeError(f'weights must be a dict such as {{"0.weight": array}}, got {kind}')
        self._engine.write(weights)

    @property
    def n_parameters(self) -> int:
        """All weights and biases, frozen ones too, but not the running statistics."""
        return sum(math.prod(p.shape) for p in self._engine.parameters if p.trainable)

    @property
    def n_neurons(self) -> int:
        """The outputs of all dense and convolutional layers, for one sample."""
        return sum(math.prod(output) for output, _ in self._engine.linear_nodes())

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self._engine.graph.layers

    @property
    def input_shape(self) -> Shape:
        return self._engine.input_shape

    @property
    def output_shape(self) -> Shape:
        return self._engine.shapes[-1]

    @property
    def dtype(self) -> str:
        return self._engine.dtype

    @property
    def device(self) -> str:
        """One of "cpu", "cuda" (the first GPU), "cuda:1" and so on."""
        return self._engine.gpu.name if self._engine.gpu else "cpu"

    @property
    def precision(self) -> str:
        return self._engine.gpu.precision if self._engine.gpu else "full"

    @property
    def seed(self) -> int:
        """The seed given, or the one that was drawn."""
        return self._engine.seed

    @property
    def columns(self) -> Columns | None:
        """The column names of the data frame that the model was fitted on."""
        return self._engine.state.columns

    @property
    def loss(self) -> Loss | LossFunction | None:
        """The loss that a call uses if it names none."""
        loss = self._engine.state.loss
        return loss.function if isinstance(loss, CustomLoss) else loss

    @property
    def optimizer(self) -> Optimizer | None:
        """The optimizer that a call uses if it names none."""
        return self._engine.state.optimizer

    def to(self: _M, device: str, *, precision: str = "full") -> _M:
        """Move the model with its training state to "cpu", "cuda" or "cuda:N", and return it.

        `precision="tf32"` lets a GPU's tensor cores round the operands of large float32 products.
        """
        self._engine.move(devices.find(device, precision))
        return self

    # Pictures

    def summary(self) -> Text:
        """A table of the layers with their output shapes and parameter counts, as a string."""
        return summarize(self._engine)

    def draw(
        self,
        path: files.Path | None = None,
        *,
        input_names: Iterable[object] | None = None,
        output_names: Iterable[object] | None = None,
    ) -> str:
        """An SVG picture, which notebooks show inline. It is also written to `path`, if given.

        A small dense net shows its neurons and weights, with inputs named after the data frame's
        columns by default. Any other shows blocks with shapes.
        """
        from .drawing import draw

        picture = draw(self._engine, input_names, output_names)
        if path is not None:
            files.write_atomically(path, picture.encode())
        return picture

    def __repr__(self) -> str:
        layers = ", ".join(map(repr, self.layers))
        return f"<{type(self).__name__} {self.input_shape} -> {self.output_shape}: {layers}>"

    # Files, pickles and copies

    def _capture(self) -> tuple[dict[str, Any], dict[str, Array]]:
        record, tensors = snapshot.capture(self._engine)
        return {"kind": self._kind, **record}, tensors

    def save(self, path: files.Path) -> None:
        """Write all that `load` needs to predict and to go on training, atomically.

        A loss function is code, and is left out: pass it again after loading.
        """
        files.write(path, *self._capture())

    def export(self, path: files.Path) -> None:
        """Write a .fnn file, atomically, from which the C library gives `predict` and `jacobian`.

        It holds the layers, their scaling and the weights, but nothing that training needs.
        """
        embedding.export(self._engine, path)

    def to_onnx(
        self, path: files.Path, *, channels_last: bool = True, input_dtype: Any = "float32"
    ) -> None:
        """Write what `predict` computes as an ONNX file, in float32, for any number of rows.

        With `channels_last=False` the file's input and output have their channels on axis 1.
        Under `input_dtype="float64"` a leading `Rescale` acts before values are narrowed.
        """
        from .onnx import to_onnx  # which is built on this module

        to_onnx(self._engine, path, channels_last, input_dtype)

    def __getstate__(self) -> dict[str, Any]:
        place = self.device, self.precision
        return {**vars(self), "_engine": (*self._capture(), self._engine.state.loss, place)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        record, tensors, loss, place = attributes["_engine"]
        engine = snapshot.revive(record, tensors)
        engine.move(devices.find(*place))
        engine.state = engine.state._replace(loss=loss)
        vars(self).update(attributes, _engine=engine)
