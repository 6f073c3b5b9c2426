"""Results as text: one module per report or format."""
