"""`ddtorch plot OUT [OUT …] plot.y=…`: draw finished runs again, and fit nothing."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from ddtorch.cli import say
from ddtorch.cli.arguments import for_hydra
from ddtorch.settings import require

_FOLDERS = ("out=", "hydra.run.dir=", "hydra.sweep.dir=")
_USAGE = "Write ddtorch plot OUT [OUT …] plot.y=COLUMN [out=FILE or FOLDER]."


def as_plot_command(arguments: Sequence[str]) -> list[str] | None:
    """The arguments of `ddtorch plot` that a command line amounts to, if it only draws.

    `out=DONE plot.y=…` is such a line: it names no experiment, so there is nothing to train.
    """
    if list(arguments[:1]) == ["plot"]:
        return list(arguments[1:])
    words = [word.lstrip("+") for word in arguments if word not in ("-m", "--multirun")]
    folders = [word.partition("=")[2].strip("'\"") for word in words if word.startswith(_FOLDERS)]
    changes = [word for word in words if word.startswith("plot.")]
    if not (folders and changes and len(folders) + len(changes) == len(words)):
        return None
    has_rows = any(Path(folders[-1]).expanduser().glob("parts/*.npz"))
    return [folders[-1], *changes] if has_rows else None


def plot(arguments: Sequence[str]) -> None:
    runs = [word for word in arguments if "=" not in word or Path(word).expanduser().exists()]
    require(runs, f"Name the folder of a finished run. {_USAGE}")
    lines = for_hydra([word for word in arguments if word not in runs])
    typed = {}
    for override in OverridesParser.create().parse_overrides(lines):
        key = override.key_or_group
        require(key == "out" or key.startswith("plot."), f"plot cannot change {key}. {_USAGE}")
        require(not override.is_sweep_override(), f"{key} cannot be swept. A list is {key}=[a,b].")
        typed[key.removeprefix("plot.")] = override.value()
    changes = OmegaConf.to_container(OmegaConf.create(typed), resolve=True)
    assert isinstance(changes, dict)
    to = changes.pop("out", None)

    from ddtorch.views.redraw import redraw

    written = redraw(runs, {str(name): value for name, value in changes.items()}, to)
    say(f"Wrote {', '.join(map(str, written))}")
