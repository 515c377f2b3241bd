"""Fused HC and mHC for the CPU, compiled by Numba on first use and cached."""

from harness.kernels.cpu.functions import hc_read, mhc_read

__all__ = ["hc_read", "mhc_read"]
