"""What surrounds a stack: the embedding and the head for each kind of input."""
