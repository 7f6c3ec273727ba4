"""Runs the command line, for `python -m feedline`."""

from feedline.cli.commands import main

if __name__ == "__main__":
    main(prog_name="feedline")
