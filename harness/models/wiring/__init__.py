"""How sublayers are connected. Every module here is imported to find its registered classes."""
