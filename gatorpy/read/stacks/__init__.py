"""From a sample's addresses to its stack, and from its frames to their names."""
