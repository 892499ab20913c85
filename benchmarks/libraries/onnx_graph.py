"""Descriptions as ONNX models, with channels on axis 1 and a fixed batch size."""

from collections.abc import Sequence

from onnx import NodeProto, TensorProto, helper, numpy_helper

from benchmarks.description import Array, Node, channels_first
from benchmarks.tasks import Predict

INPUT = "x"


def translate(task: Predict) -> tuple[bytes, Array]:
    """The serialized model and its input."""
    x, weights = channels_first(task.inputs()), task.network.channels_first_weights()
    operators: list[NodeProto] = []
    output = _append(operators, task.network.nodes, INPUT)
    graph = helper.make_graph(
        operators,
        "network",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString(), x


def _append(operators: list[NodeProto], nodes: Sequence[Node], value: str) -> str:
    """Add the operators that take `value` through `nodes`, and return the name of the result."""

    def emit(operator: str, *inputs: str, **attributes: object) -> str:
        output = f"value{len(operators)}"
        operators.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    for node in nodes:
        layer = node.layer
        weight, bias, mean, variance = (
            f"{node.name}.{name}" for name in ("weight", "bias", "running_mean", "running_var")
        )
        match layer.family:
            case "Dense":
                value = emit("Gemm", value, weight, bias, transB=1)
            case "Conv" | "ConvTranspose":
                value = emit(
                    layer.family, value, weight, bias, group=layer["groups"], **_window(node)
                )
            case "MaxPool":
                value = emit("MaxPool", value, **_window(node))
            case "ReLU":
                value = emit("Relu", value)
            case "BatchNorm":
                value = emit("BatchNormalization", value, weight, bias, mean, variance)
            case "GlobalAvgPool":
                value = emit("Flatten", emit("GlobalAveragePool", value))
            case "Flatten":
                value = emit("Flatten", value)
            case "Residual":
                paths = [_append(operators, path, value) for path in (node.body, node.shortcut)]
                value = emit("Add", *paths)
            case _:
                raise NotImplementedError(layer.kind)
    return value


def _window(node: Node) -> dict[str, list[int]]:
    axes = len(node.input_shape) - 1
    return {
        "kernel_shape": [node.layer["kernel_size"]] * axes,
        "strides": [node.layer["stride"]] * axes,
        "pads": [node.layer["padding"]] * 2 * axes,
    }
