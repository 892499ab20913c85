"""ONNX Runtime, with every graph optimization, on one thread and on all."""

from functools import partial

import onnxruntime

from benchmarks import tasks
from benchmarks.description import channels_last
from benchmarks.libraries import Form, Forms, call_form, onnx_graph, thread_counts


def forms(task: tasks.Predict) -> Forms:
    model, x = onnx_graph.translate(task)

    def build(threads: int) -> Form:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        run = partial(session.run, [session.get_outputs()[0].name], {onnx_graph.INPUT: x})
        return call_form(run, lambda outputs: channels_last(outputs[0]))

    return {name: partial(build, threads) for name, threads in thread_counts().items()}
