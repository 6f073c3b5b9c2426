"""`stat`: counts with no samples."""
