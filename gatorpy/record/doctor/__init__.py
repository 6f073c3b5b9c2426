"""`doctor` and `list`: what this machine can record."""
