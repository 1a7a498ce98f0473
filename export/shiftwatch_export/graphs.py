"""Traces a step function into an ONNX graph, and stores graphs' weights in one file."""

import io
import warnings
from collections.abc import Iterable
from pathlib import Path

import onnx
import torch
from onnx.external_data_helper import set_external_data

from shiftwatch_export.limits import OPSET
from shiftwatch_export.merging import merge_convolutions
from shiftwatch_export.steps import Step

# Shapes and slice bounds stay in the graph, where shape inference can read them.
_MIN_EXTERNAL_BYTES = 256


def trace_step(step: Step) -> onnx.ModelProto:
    states = step.create_initial_states()
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The newer exporter starts at opset 18, whose ReduceMean TensorRT 8.2 silently misreads.
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.filterwarnings("ignore", "Converting a tensor")  # all shapes are static
        torch.onnx.export(
            step,
            (torch.zeros(step.frame_shape), *states),
            buffer,  # type: ignore[arg-type]
            input_names=["frame", *(f"state{index}" for index in range(len(states)))],
            output_names=["output", *(f"next{index}" for index in range(len(states)))],
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    merge_convolutions(model)
    return model


def externalize_weights(models: Iterable[onnx.ModelProto], path: Path) -> None:
    """Moves the models' weights to the external data file `path`, deduplicating equal tensors."""
    offsets: dict[bytes, int] = {}
    with path.open("wb") as file:
        for tensor in (tensor for model in models for tensor in model.graph.initializer):
            data = tensor.raw_data
            if len(data) >= _MIN_EXTERNAL_BYTES:
                if data not in offsets:
                    offsets[data] = file.tell()
                    file.write(data + bytes(-len(data) % 64))
                set_external_data(tensor, path.name, offsets[data], len(data))
                tensor.ClearField("raw_data")
