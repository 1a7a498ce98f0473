"""Diagnostics of a device: `doctor` and `bench`."""
