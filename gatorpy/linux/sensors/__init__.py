"""Where power, energy and the machine's health can be read, and in what units."""
