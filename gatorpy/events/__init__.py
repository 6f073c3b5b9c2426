"""From event names to a plan of what to open on each CPU. Pure functions of a machine."""
