"""perf's own file format, decoded and rewritten as a capture's records. It needs numpy."""
