"""PyTorch: both memory formats, sliced tensors, fused optimizers, torch.compile, TorchScript."""

import os
import warnings
from collections.abc import Callable
from functools import partial, singledispatch

import torch
from torch import Tensor, nn

from benchmarks import tasks
from benchmarks.description import Array, Network, channels_last
from benchmarks.libraries import (
    CACHE,
    Epoch,
    Form,
    Forms,
    call_form,
    row_order,
    torch_modules,
    training_form,
)

torch.set_flush_denormal(True)  # before the threads start, so that they inherit it
warnings.filterwarnings("ignore", message=".*torch.jit.*deprecated")


@singledispatch
def forms(task: tasks.Task) -> Forms:
    raise NotImplementedError(type(task).__name__)


def layouts(network: Network) -> dict[str, torch.memory_format]:
    """The one that is usually faster comes last."""
    if len(network.input_shape) < 3:
        return {"eager": torch.contiguous_format}
    return {"channels-first": torch.contiguous_format, "channels-last": torch.channels_last}


def _in_each_layout(task: tasks.NetworkTask, build: Callable[[torch.memory_format], Form]) -> Forms:
    return {name: partial(build, layout) for name, layout in layouts(task.network).items()}


def as_tensor(array: Array, layout: torch.memory_format = torch.contiguous_format) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.movedim(-1, 1).contiguous(memory_format=layout) if array.ndim > 2 else tensor


def _array(tensor: Tensor) -> Array:
    array = tensor.detach().numpy()
    return channels_last(array) if array.ndim > 2 else array


def _predictor(network: Network) -> nn.Sequential:
    return torch_modules.model(network).eval().requires_grad_(False)


@forms.register
def _matmul(task: tasks.Matmul) -> Forms:
    a, b = map(torch.from_numpy, task.operands())
    return {"mm": lambda: call_form(partial(torch.mm, a, b), _array)}


@forms.register
def _relu(task: tasks.Relu) -> Forms:
    return {"relu": lambda: call_form(partial(torch.relu, as_tensor(task.inputs())), _array)}


@forms.register
def _predict(task: tasks.Predict) -> Forms:
    def build(layout: torch.memory_format, script: bool = False) -> Form:
        model, x = (
            _predictor(task.network).to(memory_format=layout),
            as_tensor(task.inputs(), layout),
        )
        if script:  # freezing folds batch norm into the convolutions
            model = torch.jit.freeze(torch.jit.trace(model, x[:1], check_trace=False))
        return call_form(partial(model.forward, x), _array)

    *_, usual = layouts(task.network).values()
    return {**_in_each_layout(task, build), "TorchScript": partial(build, usual, script=True)}


@forms.register
def _convolve_backward(task: tasks.ConvolveBackward) -> Forms:
    def build(layout: torch.memory_format) -> Form:
        conv = _predictor(task.network).to(memory_format=layout)[0]
        dy, x = as_tensor(task.output_gradient(), layout), as_tensor(task.inputs(), layout)
        geometry = (conv.stride, conv.padding, conv.dilation, False, (0, 0), conv.groups)
        backward = torch.ops.aten.convolution_backward.default
        run = partial(backward, dy, x, conv.weight, conv.bias.shape, *geometry, (True,) * 3)
        return Form(run, lambda: list(map(_array, run())))

    return _in_each_layout(task, build)


def _epoch(task: tasks.Train, layout: torch.memory_format, compiled: bool, seed: int = 0) -> Epoch:
    torch.manual_seed(seed)
    model = torch_modules.model(task.network, seed)
    model.to(getattr(torch, task.dtype), memory_format=layout)
    model[: task.frozen].requires_grad_(False).eval()
    loss = torch_modules.loss(task.loss)
    update = torch_modules.update(task.optimizer, model[task.frozen :].parameters())
    x, y = (as_tensor(array, layout) for array in task.data())
    order = row_order(task)

    def measure(inputs: Tensor, targets: Tensor) -> Tensor:
        return loss(model(inputs), targets)

    if compiled:
        torch.compiler.reset()  # or it gives up after a few networks
        measure = torch.compile(measure, dynamic=False, fullgraph=True)

    def epoch(shuffle: bool) -> float:
        total = 0.0
        for rows in torch.from_numpy(order(shuffle)).split(task.batch):
            value = measure(take(x, rows), take(y, rows))
            update(value)
            total += value.item() * len(rows)
        return total / task.rows

    return epoch


def take(tensor: Tensor, rows: Tensor) -> Tensor:
    """Gather rows in the tensor's own memory format. index_select is faster than indexing."""
    if tensor.ndim < 4 or tensor.stride(1) > 1:
        return tensor.index_select(0, rows)
    return tensor.movedim(1, -1).index_select(0, rows).movedim(-1, 1)


@forms.register
def _train(task: tasks.Train) -> Forms:
    def build(layout: torch.memory_format, compiled: bool = False) -> Form:
        return training_form(task, _epoch(task, layout, compiled))

    *_, usual = layouts(task.network).values()
    compiled = {"torch.compile": partial(build, usual, compiled=True)} if task.compilable else {}
    return _in_each_layout(task, build) | compiled


@forms.register
def _train_ensemble(task: tasks.TrainEnsemble) -> Forms:
    def in_turn() -> Form:
        epochs = [
            _epoch(task, torch.contiguous_format, False, seed) for seed in range(task.members)
        ]
        return training_form(task, lambda shuffle: [epoch(shuffle) for epoch in epochs])

    def stacked() -> Form:
        members = [torch_modules.model(task.network, seed) for seed in range(task.members)]
        weights, _ = torch.func.stack_module_state(members)
        loss = torch_modules.loss(task.loss)
        update = torch_modules.update(task.optimizer, weights.values())
        x, y = map(as_tensor, task.data())
        order = row_order(task)

        @partial(torch.vmap, in_dims=(0, None, None))
        def measure(own: dict[str, Tensor], inputs: Tensor, targets: Tensor) -> Tensor:
            return loss(torch.func.functional_call(members[0], own, inputs), targets)

        def epoch(shuffle: bool) -> Array:
            total = torch.zeros(task.members)
            for rows in torch.from_numpy(order(shuffle)).split(task.batch):
                values = measure(weights, take(x, rows), take(y, rows))
                update(values.sum())
                total += values.detach()
            return total.numpy() / task.steps

        return training_form(task, epoch)

    return {"in turn": in_turn, "vmap": stacked}


@forms.register
def _jacobian(task: tasks.Jacobian) -> Forms:
    def build(differentiate: Callable[[nn.Module], Callable[[Tensor], Tensor]]) -> Form:
        jacobian = torch.vmap(differentiate(_predictor(task.network)))
        return call_form(partial(jacobian, as_tensor(task.inputs())), Tensor.numpy)

    return {
        "jacrev": partial(build, torch.func.jacrev),
        "jacfwd": partial(build, torch.func.jacfwd),
    }


@forms.register(tasks.Save)
@forms.register(tasks.Load)
def _file(task: tasks.Save | tasks.Load) -> Forms:
    model, path = _predictor(task.network), CACHE / "model.pt"

    def save() -> None:
        with path.open("wb") as file:
            torch.save(model.state_dict(), file)
            file.flush()
            os.fsync(file.fileno())  # as fastnn does

    def load() -> nn.Module:
        loaded = torch_modules.skeleton(task.network)
        loaded.load_state_dict(torch.load(path, weights_only=True), assign=True)
        return loaded.eval()

    def results() -> list[Array]:
        save()
        return [_array(load()(as_tensor(task.inputs())))]

    return {"state_dict": lambda: Form(save if isinstance(task, tasks.Save) else load, results)}
