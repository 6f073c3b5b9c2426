"""`report`: its rows, its overview, and their text."""
