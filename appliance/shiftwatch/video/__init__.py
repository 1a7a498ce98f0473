"""Decodes and probes cameras and video files, and samples frames by time."""
