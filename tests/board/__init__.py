"""Tests that run on the emulated ARM board, many to a boot."""
