"""Stacks from copied registers and memory, for every engine. `walk` is the way in."""
