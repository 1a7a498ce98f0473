"""Compares cue outputs with a camera's baseline, and detects anomalies and tampering."""
