"""Data and batches for each kind of task."""
