"""`export`: a module for each format, each with `write(weighing, out)`."""
