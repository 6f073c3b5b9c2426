"""gatorpy's own format, which docs/format.md specifies."""
