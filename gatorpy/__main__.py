"""`python -m gatorpy`."""

from gatorpy.cli.main import run

run()
