"""Sums over the timeline, by thread and by CPU."""
