"""OpenVINO, held to float32 and reading and writing in place, on one thread and on all."""

from functools import partial

import openvino

from benchmarks import tasks
from benchmarks.description import channels_last
from benchmarks.libraries import Form, Forms, call_form, onnx_graph, thread_counts

_core = openvino.Core()


def forms(task: tasks.Predict) -> Forms:
    model, x = onnx_graph.translate(task)

    def build(threads: int) -> Form:
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
        }
        request = _core.compile_model(
            _core.read_model(model), "CPU", settings
        ).create_infer_request()
        run = partial(request.infer, x, share_inputs=True, share_outputs=True)
        return call_form(run, lambda outputs: channels_last(outputs[0]))

    return {name: partial(build, threads) for name, threads in thread_counts().items()}
