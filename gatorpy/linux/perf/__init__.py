"""perf_event: descriptors, rings, PMUs, tracepoints and permissions."""
