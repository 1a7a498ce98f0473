"""The limits of TensorRT 8.2's ONNX parser, the oldest that Shiftwatch supports."""

import onnx

OPSET = 13
SUPPORTED_OPERATORS = frozenset(
    {"Add", "Clip", "Concat", "Constant", "Conv", "ConvTranspose", "Flatten", "Gemm", "Identity"}
    | {"LeakyRelu", "Mul", "ReduceMax", "ReduceMean", "ReduceSum", "Relu", "Reshape", "Sigmoid"}
    | {"Slice", "Split", "Sqrt", "Sub", "Tanh", "Unsqueeze"}
    | {"AveragePool", "BatchNormalization", "GlobalAveragePool", "MaxPool", "Softmax"}
)
PLUGIN, PLUGIN_DOMAIN = "ShiftExpand", "shiftwatch"
# The parser looks the plugin up by the first two attributes, and passes it the others.
PLUGIN_ATTRIBUTES = {
    "plugin_version": onnx.AttributeProto.STRING,
    "plugin_namespace": onnx.AttributeProto.STRING,
    "out_channels": onnx.AttributeProto.INT,
    "in_channels": onnx.AttributeProto.INT,
    "weights": onnx.AttributeProto.TENSOR,
    "bias": onnx.AttributeProto.TENSOR,
}


def find_violations(model: onnx.ModelProto) -> list[str]:
    """Describes each construct in `model` that the parser would reject or misinterpret."""
    graph = model.graph
    violations = [
        f"opset {opset.version} is newer than {OPSET}"
        for opset in model.opset_import
        if not opset.domain and opset.version > OPSET
    ]
    for value in (*graph.input, *graph.output):
        tensor = value.type.tensor_type
        if tensor.elem_type != onnx.TensorProto.FLOAT:
            violations.append(f"{value.name} is not float32")
        if not all(dimension.dim_value for dimension in tensor.shape.dim):
            violations.append(f"{value.name} has no fixed shape")
    weights = {tensor.name for tensor in graph.initializer}
    constants = weights | {node.output[0] for node in graph.node if node.op_type == "Constant"}
    for node in graph.node:
        parameter_names = {name for name in node.input[1:] if name}
        if node.op_type == PLUGIN:
            attribute_types = {attribute.name: attribute.type for attribute in node.attribute}
            if attribute_types != PLUGIN_ATTRIBUTES:
                violations.append(f"the attributes of {node.name} are not the plugin's")
        elif node.op_type not in SUPPORTED_OPERATORS:
            violations.append(f"{node.op_type} is not known to work")
        elif node.op_type in {"Conv", "ConvTranspose"} and not parameter_names <= weights:
            violations.append(f"the weights of {node.name} are not initializers")
        elif (
            node.op_type in {"Slice", "Clip", "Split", "ReduceSum"}
            and not parameter_names <= constants
        ):
            violations.append(f"the parameters of {node.name} are not constant")
    return violations
