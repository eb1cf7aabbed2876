"""The command line: the only package that knows Hydra."""

import os
import sys
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def say(text: str, end: str = "\n") -> None:
    """Print. If the reader has gone, as `head` does, the command carries on in silence."""
    try:
        print(text, end=end, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
