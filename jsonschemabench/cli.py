"""The entry point of the `jsonschemabench` command.

Invariant: a user's mistake or a missing extra ends in one message and exit status 2, never a traceback.
"""

import io
import os
import sys

from jsonschemabench.errors import BenchError, printable, require


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may hold what the locale cannot write.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        require("jsonschemabench", ["matplotlib", "psutil", "tqdm"])
        from jsonschemabench.commands import app

        app(prog_name="jsonschemabench")
    except BenchError as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        sys.exit(2)
    except OSError as error:  # As when the output goes to a full disk. A closed pipe ends quietly.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes it again at exit, and would report that too.
        print(printable(f"error: reading or writing failed ({error}). Put that right, and run again."), file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:  # While the libraries are loading. Later, typer does the same.
        sys.exit(130)
