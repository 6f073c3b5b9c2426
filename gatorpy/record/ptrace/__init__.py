"""The recorder's side of the ptrace engine. The sampling itself is in `tracer.sampling`."""
