"""The helper process that starts the workload and owns every ptrace call."""
