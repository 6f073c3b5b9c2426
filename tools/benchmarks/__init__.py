"""The measures behind `tools/bench`. Each is a function of a `Bench` that yields `Figure`s, and is
listed in `cli.MEASURES`. Only the standard library is used here.
"""
