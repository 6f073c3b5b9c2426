"""Writes a capture anew: with its names and stacks inside, or with only a part of it."""
