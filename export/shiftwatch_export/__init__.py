"""Exports checkpoints to an ONNX bundle, and builds TensorRT engines from a bundle."""
