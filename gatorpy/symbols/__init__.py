"""From addresses to names: ELF files and the kernel's symbols."""
