"""A benchmark and analysis harness for architecture comparisons."""
