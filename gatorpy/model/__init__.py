"""Rules that the recorder and the readers share. There is no I/O here, and no numpy."""
