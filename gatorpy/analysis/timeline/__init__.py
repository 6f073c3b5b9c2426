"""What each CPU and thread was doing when, as spans of time."""
