"""A capture kept in memory, so that any part of it can be asked about again and again."""
