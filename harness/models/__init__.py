"""Architectures: a backbone holds a stack, a wiring owns it, and mixers fill its sublayers.

Shapes everywhere: B batch, T tokens, D width, H heads, N streams, L depth, M all tokens of a batch.
"""
