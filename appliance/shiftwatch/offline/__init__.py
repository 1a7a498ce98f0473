"""Runs the pipeline on video files: `learn`, `scan`, `record` and `collect`."""
