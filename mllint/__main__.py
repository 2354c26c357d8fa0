"""`python -m mllint`: the same command as `pulse lint`."""

import io
import sys

from mllint.cli import command

if __name__ == "__main__":
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    command(prog_name="python -m mllint")
