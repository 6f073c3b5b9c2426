"""The trio tasks that make a capture or a count."""
