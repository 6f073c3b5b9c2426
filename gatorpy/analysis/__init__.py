"""From a capture to time-ordered columns, and from those to profiles and schedules."""
