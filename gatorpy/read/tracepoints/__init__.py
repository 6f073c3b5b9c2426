"""Decoders of what the kernel traces: switches, wake-ups, interrupts, calls and loads."""
