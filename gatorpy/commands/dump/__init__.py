"""`dump`: a capture as plain events."""
