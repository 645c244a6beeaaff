"""The `quire` command, which the wheel holds."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and a program that replaces it would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = Path(__file__).parent / "bin" / "quire"
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
