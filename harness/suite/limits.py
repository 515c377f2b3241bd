"""Bounds far above real use, so that a slip of the keyboard is refused in seconds."""

MAX_SUITE_BYTES = 1_000_000
MAX_CELLS = 100_000
MAX_DEPTH = 2_000  # blocks
MAX_EVALS = 100_000
MAX_PROCESSES = 256  # ranks of a training cell, or processes of a cost cell
MAX_THREADS = 1_024
