"""The TensorRT server process.

It runs under JetPack's Python, which may be 3.6, so it imports nothing else from Shiftwatch.
"""
