"""One function's samples, by source line and by instruction. See docs/annotate.md."""
