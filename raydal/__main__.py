"""`python -m raydal`."""

from raydal.cli.main import run

run()
