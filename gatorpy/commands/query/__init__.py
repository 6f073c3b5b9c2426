"""`gatorpy query`: SQL over captures, by DuckDB or Spark."""
