"""The perf_event engine."""
