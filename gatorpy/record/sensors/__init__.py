"""Reads sensors through a run, on threads, so that one that hangs holds up nothing else."""
