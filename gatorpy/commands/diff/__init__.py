"""What changed between two captures, and whether noise could explain it. See docs/diff.md."""
