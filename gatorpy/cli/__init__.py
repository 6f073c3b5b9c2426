"""Arguments in, text and exit status out. One module per command, imported when used."""

COMMANDS = {
    "record": "record the system, a command or running processes",
    "stat": "count events",
    "list": "show the events that this machine has",
    "report": "show where the time went",
    "diff": "show what changed between two captures",
    "annotate": "show a function's source and instructions, with their samples",
    "view": "show a capture in the browser, stored or live",
    "top": "show what is running now",
    "export": "write a capture for another visualiser",
    "query": "ask SQL of a capture, or of a folder of them",
    "info": "describe a capture",
    "dump": "print a capture's events in time order",
    "pack": "make a capture readable without its binaries",
    "bundle": "make the recorder into one file, to copy to a board",
    "doctor": "try each capability, and say how to get the missing ones",
    "completion": "print a completion script for a shell",
}
