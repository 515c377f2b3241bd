"""Finding, reading, tokenising and caching data. Nothing here imports torch."""
