"""The branches of sublayers. Every module here is imported to find its registered classes."""
