"""From a suite to stored results: planning, stages, workers and executors."""
