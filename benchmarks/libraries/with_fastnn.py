"""fastnn, through its public calls and with its defaults."""

from collections.abc import Callable
from functools import partial, singledispatch
from typing import Any

import fastnn as fnn
from benchmarks import tasks
from benchmarks.description import Array, Network, Spec
from benchmarks.libraries import CACHE, Form, Forms, adapter, call_form, row_order, training_form


@singledispatch
def forms(task: tasks.Task) -> Forms:
    raise NotImplementedError(type(task).__name__)


def _instance(description: Spec) -> Any:
    if description.kind == "Residual":
        shortcut = tuple(map(_instance, description.shortcut))
        return fnn.Residual(*map(_instance, description.body), shortcut=shortcut)
    return getattr(fnn, description.kind)(**description.options)


def build_model(network: Network, dtype: str = "float32") -> fnn.Sequential:
    layers = map(_instance, network.layers)
    model = fnn.Sequential(*layers, input_shape=network.input_shape, dtype=dtype, seed=0)
    model.set_weights(network.weights())
    return model


def fitter(task: tasks.Train, trainee: fnn.Sequential | fnn.Ensemble) -> Callable[..., Any]:
    """`trainee.fit` with the task's data and settings filled in."""
    return partial(trainee.fit, *task.data(), batch_size=task.batch, verbose=False, **_goal(task))


def _goal(task: tasks.Train) -> dict[str, Any]:
    return {"loss": _instance(task.loss), "optimizer": _instance(task.optimizer)}


def _geometry(network: Network) -> dict[str, int]:
    return {option: network.layers[0][option] for option in ("stride", "padding", "groups")}


@forms.register
def _matmul(task: tasks.Matmul) -> Forms:
    return {"ops.matmul": lambda: call_form(partial(fnn.ops.matmul, *task.operands()))}


@forms.register
def _relu(task: tasks.Relu) -> Forms:
    return {"ops.relu": lambda: call_form(partial(fnn.ops.relu, task.inputs()))}


@forms.register
def _convolve(task: tasks.Convolve) -> Forms:
    weights = task.network.weights()
    operands = task.inputs(), weights["0.weight"], weights["0.bias"]
    run = partial(fnn.ops.conv2d, *operands, **_geometry(task.network))
    return {"ops.conv2d": lambda: call_form(run)}


@forms.register
def _convolve_backward(task: tasks.ConvolveBackward) -> Forms:
    operands = task.output_gradient(), task.inputs(), task.network.weights()["0.weight"]
    run = partial(fnn.ops.conv2d_backward, *operands, **_geometry(task.network))
    return {"ops.conv2d_backward": lambda: Form(run, run)}


@forms.register
def _predict(task: tasks.Predict) -> Forms:
    return {"predict": lambda: call_form(partial(build_model(task.network).predict, task.inputs()))}


@forms.register
def _predict_from_c(task: tasks.PredictFromC) -> Forms:
    return adapter("c_api").forms(task)


@forms.register
def _predict_imported(task: tasks.PredictImported) -> Forms:
    def build() -> Form:
        from benchmarks.libraries import onnx_graph  # which needs the onnx package

        (content, x), path = onnx_graph.translate(task), CACHE / "model.onnx"
        path.write_bytes(content)
        return call_form(partial(fnn.from_onnx(path).predict, x))

    return {"from_onnx": build}


@forms.register
def _jacobian(task: tasks.Jacobian) -> Forms:
    run = partial(build_model(task.network).jacobian, task.inputs())
    return {"jacobian": lambda: call_form(run)}


@forms.register
def _train(task: tasks.Train) -> Forms:
    def build() -> Form:
        model = build_model(task.network, task.dtype)
        if task.frozen:
            model.freeze(until=task.frozen)
        fit = fitter(task, model)
        return training_form(task, lambda shuffle: fit(shuffle=shuffle)["loss"][-1])

    return {"fit": build}


@forms.register
def _train_steps(task: tasks.TrainSteps) -> Forms:
    step = partial(build_model(task.network).train_step, **_goal(task))
    (x, y), order = task.data(), row_order(task)

    def epoch(shuffle: bool) -> float:
        batches = order(shuffle).reshape(-1, task.batch)
        return sum(step(x.take(rows, 0), y.take(rows, 0)) for rows in batches) / task.steps

    return {"train_step": lambda: training_form(task, epoch)}


@forms.register
def _train_ensemble(task: tasks.TrainEnsemble) -> Forms:
    ensemble = fnn.Ensemble(build_model(task.network), members=task.members, seed=0)
    for seed, member in enumerate(ensemble.members):
        member.set_weights(task.network.weights(seed))
    fit = fitter(task, ensemble)

    def epoch(shuffle: bool) -> list[float]:
        return [history["loss"][-1] for history in fit(shuffle=shuffle)]

    return {"Ensemble.fit": lambda: training_form(task, epoch)}


@forms.register
def _fit_estimator(task: tasks.FitEstimator) -> Forms:
    return {"fastnn.sklearn": lambda: adapter("sklearn").fit_form(fnn.sklearn, task)}


@forms.register(tasks.Save)
@forms.register(tasks.Load)
def _file(task: tasks.Save | tasks.Load) -> Forms:
    path = CACHE / "model.safetensors"
    save, load = partial(build_model(task.network).save, path), partial(fnn.load, path)

    def results() -> list[Array]:
        save()
        return [load().predict(task.inputs())]

    return {"safetensors": lambda: Form(save if isinstance(task, tasks.Save) else load, results)}
