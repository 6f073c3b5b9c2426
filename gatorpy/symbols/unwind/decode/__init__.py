"""Just enough of each instruction set to tell what an instruction does to the frame."""
