"""Quantiles of small samples, at a fraction of the cost of NumPy's."""

from shiftwatch.core.arrays import Float32Array, UInt8Array


def compute_quantile(values: UInt8Array | Float32Array, fraction: float) -> float:
    """Returns one of `values`, without interpolation. `fraction` is below 1."""
    sample = values.flatten()
    rank = int(fraction * sample.size)
    sample.partition(rank)
    return float(sample[rank])
