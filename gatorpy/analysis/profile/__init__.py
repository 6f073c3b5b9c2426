"""Weighted samples, their shares, and call trees."""
