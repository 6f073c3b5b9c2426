"""The ptrace engine's loop, which runs in the helper process."""
