"""What is computed once from a capture's batches, for every command. `driver` runs it."""
