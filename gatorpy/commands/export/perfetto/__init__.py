"""The Perfetto export."""
