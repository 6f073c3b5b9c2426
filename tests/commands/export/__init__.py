"""Each export, read by its real consumer."""
