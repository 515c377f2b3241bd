"""Implementations of the wirings' mixing: the literal reference, and fused ones for CPU and GPU."""
