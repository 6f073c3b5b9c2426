"""Names, numbers and tables as text that is safe for a terminal."""
