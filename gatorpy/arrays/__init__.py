"""numpy columns, and the joins and hashes that the reading side is built from."""
