"""Arguments in, text and exit status out. One module per command, imported when used."""
