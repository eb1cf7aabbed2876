"""Where the image sets are kept, and fetching a file that is missing there."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ddtorch.errors import InputError
from ddtorch.files import atomic

Content = TypeVar("Content")


def data_folder(root: str | None, name: str) -> Path:
    """The folder of one data set: under `root`, else $DDTORCH_DATA, else the user's cache."""
    root = root or os.environ.get("DDTORCH_DATA")
    if not root:
        import pooch

        root = str(pooch.os_cache("ddtorch"))
    return Path(root).expanduser() / name


def download(url: str, path: Path, read: Callable[[Path], Content | None], wanted: str) -> Content:
    """Fetch `url` to `path`, and return what `read` makes of it.

    `read` gives None for a file with the wrong checksum, which is then not kept. `wanted` names
    the files that a user with no connection should put there by hand.
    """
    import pooch

    try:
        with atomic(path) as scratch:
            fetch = pooch.HTTPDownloader(progressbar=sys.stderr is not None, timeout=30)
            fetch(url, str(scratch), None)
            content = read(scratch)
            if content is None:
                raise OSError("the checksum is wrong")
    except OSError as error:
        reason = str(error) if len(str(error)) < 80 else type(error).__name__
        raise InputError(
            f"Could not download {url} ({reason}).\nPut {wanted} in {path.parent}, or point "
            f"data.root at the folder that holds {path.parent.name}/."
        ) from error
    return content


def damaged(path: Path) -> InputError:
    return InputError(f"{path} has the wrong checksum. Delete it to download it again.")
