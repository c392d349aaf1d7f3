"""The native engine: int8 convolutions with fused neurons, compiled by numba for this CPU."""
