"""Source lines and inlined functions from DWARF, and the text of source files."""
