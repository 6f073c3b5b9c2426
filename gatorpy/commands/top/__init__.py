"""`top`: the last few seconds of a stream."""
