"""perf.data: real boards' files, files that perf makes here, and made-up ones."""
