"""A package for each reading command, with its rows and their rendering."""
