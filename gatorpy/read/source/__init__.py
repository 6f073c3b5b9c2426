"""Where frames come from: a file, a pipe or a socket."""
