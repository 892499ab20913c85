"""JAX: everything jitted, on arrays that it already holds; a dense net's epoch as one scan."""

import math
from collections.abc import Callable, Sequence
from functools import partial, singledispatch
from typing import Any, TypeAlias

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks import tasks
from benchmarks.description import Network, Node, Spec, walk
from benchmarks.libraries import Form, Forms, call_form, row_order, training_form

Weights: TypeAlias = dict[str, Array]
State: TypeAlias = tuple[Weights, Weights, Weights, Array, Array]  # and moments, steps, loss total


def forms(task: tasks.Task) -> Forms:
    # Dispatch from another thread overlaps training steps, but adds tens of µs to a single call.
    jax.config.update("jax_cpu_enable_async_dispatch", isinstance(task, tasks.Train))
    jax.extend.backend.clear_backends()  # the setting is read when the backend starts
    return task_forms(task)


@singledispatch
def task_forms(task: tasks.Task) -> Forms:
    raise NotImplementedError(type(task).__name__)


def _weights(network: Network) -> Weights:
    """Linear layers as (*kernel, in, out), the layout that XLA computes in."""
    weights = network.weights()
    for node in walk(network.nodes):
        key = f"{node.name}.weight"
        if node.layer.family == "ConvTranspose":  # a convolution of the spread-out input
            kernel_axes = tuple(range(len(node.weight_shape) - 2))
            weights[key] = np.flip(np.moveaxis(weights[key], 0, -2), kernel_axes)
        elif node.weight_shape:
            weights[key] = np.moveaxis(weights[key], 0, -1)
    return {name: jnp.asarray(value) for name, value in weights.items()}


def _apply(nodes: Sequence[Node], weights: Weights, x: Array, training: bool = False) -> Array:
    for node in nodes:
        layer, grid_axes = node.layer, tuple(range(1, x.ndim - 1))
        weight, bias, mean, variance = (
            weights.get(f"{node.name}.{name}")
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        match layer.family:
            case "Dense":
                x = x @ weight + bias
            case "Conv" | "ConvTranspose":
                x = _convolve(layer, x, weight) + bias
            case "ReLU":
                x = jax.nn.relu(x)
            case "MaxPool":
                x = _max_pool(node, x)
            case "GlobalAvgPool":
                x = x.mean(grid_axes)
            case "Flatten":
                x = x.reshape(len(x), -1)
            case "BatchNorm":
                if training:  # spared the upkeep of running statistics
                    mean, variance = x.mean((0, *grid_axes)), x.var((0, *grid_axes))
                x = (x - mean) * (weight * lax.rsqrt(variance + 1e-5)) + bias
            case "Residual":
                x = sum(_apply(path, weights, x, training) for path in (node.body, node.shortcut))
            case _:
                raise NotImplementedError(layer.kind)
    return x


def _convolve(layer: Spec, x: Array, weight: Array) -> Array:
    axes = x.ndim - 2
    stride, spread, padding = layer["stride"], 1, layer["padding"]
    if layer.family == "ConvTranspose":
        stride, spread, padding = 1, stride, layer["kernel_size"] - 1 - padding
    return lax.conv_general_dilated(
        x,
        weight,
        (stride,) * axes,
        ((padding, padding),) * axes,
        lhs_dilation=(spread,) * axes,
        dimension_numbers=("NHWC", "HWIO", "NHWC") if axes == 2 else ("NWC", "WIO", "NWC"),
        feature_group_count=layer["groups"],
    )


def _max_pool(node: Node, x: Array) -> Array:
    kernel, stride, padding = (node.layer[key] for key in ("kernel_size", "stride", "padding"))
    grid = node.output_shape[:-1]
    if kernel == stride and not padding:  # a reshape has a faster gradient than reduce_window
        x = x[(slice(None), *(slice(size * kernel) for size in grid))]
        x = x.reshape(len(x), *(part for size in grid for part in (size, kernel)), -1)
        return x.max(tuple(range(2, x.ndim - 1, 2)))
    window, strides = ((1, *[size] * len(grid), 1) for size in (kernel, stride))
    pads = ((0, 0), *[(padding, padding)] * len(grid), (0, 0))
    return lax.reduce_window(x, -math.inf, lax.max, window, strides, pads)


def _jitted(function: Callable[..., Array], *arguments: Any) -> Forms:
    compiled, arguments = jax.jit(function), jax.device_put(arguments)
    return {"jit": lambda: call_form(lambda: compiled(*arguments).block_until_ready())}


@task_forms.register
def _matmul(task: tasks.Matmul) -> Forms:
    return _jitted(jnp.matmul, *task.operands())


@task_forms.register
def _relu(task: tasks.Relu) -> Forms:
    return _jitted(jax.nn.relu, task.inputs())


@task_forms.register
def _predict(task: tasks.Predict) -> Forms:
    return _jitted(partial(_apply, task.network.nodes), _weights(task.network), task.inputs())


@task_forms.register
def _convolve_backward(task: tasks.ConvolveBackward) -> Forms:
    arguments = jax.device_put((task.output_gradient(), task.inputs(), _weights(task.network)))

    @jax.jit
    def backward(dy: Array, x: Array, weights: Weights) -> tuple[Weights, Array]:
        return jax.vjp(partial(_apply, task.network.nodes), weights, x)[1](dy)

    def results() -> list[Array]:
        gradients, dx = backward(*arguments)
        return [dx, jnp.moveaxis(gradients["0.weight"], -1, 0), gradients["0.bias"]]

    return {"jit": lambda: Form(lambda: jax.block_until_ready(backward(*arguments)), results)}


def _adam_step(task: tasks.Train, state: State, x: Array, y: Array, rows: Array) -> State:
    def loss(weights: Weights) -> Array:
        output, target = _apply(task.network.nodes, weights, x[rows], training=True), y[rows]
        if task.loss.kind == "MSE":
            return jnp.mean((output - target) ** 2)
        return -jnp.take_along_axis(jax.nn.log_softmax(output), target[:, None], axis=1).mean()

    weights, first, second, count, total = state
    value, gradients = jax.value_and_grad(loss)(weights)
    count += 1
    rate, correction = task.optimizer["lr"] / (1 - 0.9**count), lax.rsqrt(1 - 0.999**count)
    first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradients)
    second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradients)
    weights = jax.tree.map(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v) * correction + 1e-8), weights, first, second
    )
    return weights, first, second, count, total + value


@task_forms.register
def _train(task: tasks.Train) -> Forms:
    step = jax.jit(partial(_adam_step, task), donate_argnums=0)

    def loop(state: State, x: Array, y: Array, batches: Array) -> State:
        for rows in batches:
            state = step(state, x, y, rows)
        return state

    @partial(jax.jit, donate_argnums=0)
    def scan(state: State, x: Array, y: Array, batches: Array) -> State:
        return lax.scan(lambda state, rows: (step(state, x, y, rows), None), state, batches)[0]

    def build(run_epoch: Callable[[State, Array, Array, Any], State]) -> Form:
        weights, (x, y), order = (
            _weights(task.network),
            jax.device_put(task.data()),
            row_order(task),
        )
        first, second = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
        state = [weights, first, second, jnp.float32(0)]

        def epoch(shuffle: bool) -> float:
            batches = order(shuffle).astype(np.int32).reshape(-1, task.batch)
            *state[:], total = run_epoch((*state, np.float32(0)), x, y, batches)
            return float(total) / task.steps

        return training_form(task, epoch)

    if jax.default_backend() != "cpu":
        return {"scan": partial(build, scan)}
    # On the CPU, convolutions inside a scan take minutes.
    return {"jit": partial(build, loop)} | (
        {"scan": partial(build, scan)} if task.network.is_dense else {}
    )
