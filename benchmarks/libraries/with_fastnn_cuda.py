"""fastnn on the GPU, with data that is there already, as the peers' is."""

from functools import partial

import fastnn as fnn
from benchmarks import tasks
from benchmarks.description import Array
from benchmarks.libraries import Form, Forms, call_form, training_form, with_fastnn
from fastnn.cupy_adapter import upload


def forms(job: tasks.OnGpu) -> Forms:
    if isinstance(job.task, tasks.Matmul):
        return {"ops.matmul": partial(_matmul, job.task, job.precision)}
    return {"fit": partial(_train, job.task, job.precision)}


def _matmul(task: tasks.Matmul, precision: str) -> Form:
    a, b = (upload(0, operand) for operand in task.operands())

    def multiply() -> Array:
        product = fnn.ops.matmul(a, b, precision=precision)
        product[0, :1].get()  # waits for it
        return product

    return call_form(multiply, lambda product: product.get())


def _train(task: tasks.Train, precision: str) -> Form:
    model = with_fastnn.build_model(task.network).to("cuda", precision=precision)
    on_host = with_fastnn.fitter(task, model)
    fit = partial(model.fit, *(upload(0, array) for array in on_host.args), **on_host.keywords)
    return training_form(task, lambda shuffle: fit(shuffle=shuffle)["loss"][-1])
