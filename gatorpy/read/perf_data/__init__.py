"""perf.data, translated into the frames of a capture."""
