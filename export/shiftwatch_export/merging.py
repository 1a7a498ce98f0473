"""Merges consecutive 1x1 convolutions, where the product needs fewer multiplications."""

from collections import Counter

import onnx
from onnx import numpy_helper


def merge_convolutions(model: onnx.ModelProto) -> None:
    graph = model.graph
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    use_counts = Counter(name for node in graph.node for name in node.input)
    use_counts.update(value.name for value in graph.output)

    def is_pointwise_convolution(node: onnx.NodeProto) -> bool:
        """True for an unpadded, unstrided, ungrouped 1x1 Conv with its own weights and bias."""
        if node.op_type != "Conv" or len(node.input) < 3:
            return False
        attributes = {field.name: {field.i} | {*field.ints} for field in node.attribute}
        is_unpadded = attributes.pop("pads") == {0}
        is_pointwise = all(values <= {0, 1} for values in attributes.values())
        owns_parameters = all(
            name in initializers and use_counts[name] == 1 for name in node.input[1:]
        )
        return is_unpadded and is_pointwise and owns_parameters

    producers = {node.output[0]: node for node in filter(is_pointwise_convolution, graph.node)}
    for second in list(producers.values()):
        first = producers.get(second.input[0])
        if not first or use_counts[first.output[0]] > 1:
            continue
        parameters = [initializers[name] for name in (*first.input[1:], *second.input[1:])]
        inner, inner_bias, outer, bias = map(numpy_helper.to_array, parameters)
        inner, outer = inner[..., 0, 0], outer[..., 0, 0]
        if len(outer) * inner.shape[1] >= inner.size + outer.size:
            continue
        merged = (outer @ inner)[..., None, None], outer @ inner_bias + bias
        for tensor, values in zip(parameters[2:], merged, strict=True):
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        second.input[0] = first.input[0]
        graph.node.remove(first)
        for tensor in parameters[:2]:
            graph.initializer.remove(tensor)
