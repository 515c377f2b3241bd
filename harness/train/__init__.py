"""The one training step and loop."""
