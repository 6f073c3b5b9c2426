"""The kernel's formats: perf's ABI, tracepoints, registers and /proc."""
