"""From a capture's bytes to typed batches in time order."""
