"""What gives addresses their names: /proc, kallsyms, executables and JIT maps."""
