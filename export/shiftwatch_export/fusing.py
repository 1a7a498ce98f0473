"""Rewrites TAR's graph so that each shift, expansion and ReLU6 is one plugin node."""

import onnx
from onnx import helper

from shiftwatch_export.limits import PLUGIN, PLUGIN_DOMAIN


def fuse_shifts(plain: onnx.ModelProto) -> onnx.ModelProto:
    """Clip(Conv(Concat(Slice(next), previous, Slice(current)))) -> ShiftExpand.

    The weights become node attributes, which still refer to the bundle's external weights file.
    """
    fused = onnx.ModelProto()
    fused.CopyFrom(plain)
    producers = {name: node for node in plain.graph.node for name in node.output}
    initializers = {tensor.name: tensor for tensor in plain.graph.initializer}

    def find_producer(node: onnx.NodeProto | None, op_type: str) -> onnx.NodeProto | None:
        producer = producers.get(node.input[0]) if node and node.input else None
        return producer if producer and producer.op_type == op_type else None

    def rewrite_node(node: onnx.NodeProto) -> onnx.NodeProto:
        convolution = find_producer(node, "Conv") if node.op_type == "Clip" else None
        shift = find_producer(convolution, "Concat")
        if not convolution or not shift:
            return node
        next_slice, previous, current_slice = shift.input
        weights, bias = (initializers[name] for name in convolution.input[1:])
        return helper.make_node(
            PLUGIN,
            [producers[next_slice].input[0], producers[current_slice].input[0], previous],
            node.output,
            name=f"{convolution.name}/{PLUGIN}",
            domain=PLUGIN_DOMAIN,
            plugin_version="1",
            plugin_namespace="",
            out_channels=weights.dims[0],
            in_channels=weights.dims[1],
            weights=weights,
            bias=bias,
        )

    # Dead-code elimination, from the outputs backwards.
    live_names, live_nodes = {value.name for value in plain.graph.output}, []
    for node in map(rewrite_node, reversed(plain.graph.node)):
        if live_names.intersection(node.output):
            live_names.update(node.input)
            live_nodes.append(node)
    del fused.graph.node[:], fused.graph.initializer[:]
    fused.graph.node.extend(reversed(live_nodes))
    fused.graph.initializer.extend(
        tensor for name, tensor in initializers.items() if name in live_names
    )
    fused.opset_import.append(helper.make_opsetid(PLUGIN_DOMAIN, 1))
    return fused
