"""Gets names from the virtual machines that a workload runs: CPython, Node, Java and other JITs."""
