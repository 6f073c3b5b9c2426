"""Shares a sensor's energy, or a model's, among what ran. docs/energy.md has the method."""
