"""The kernel's interfaces. The only code that uses ctypes, /proc or /sys."""
