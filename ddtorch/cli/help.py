"""`--help`, written from the settings classes so that it cannot go stale."""

from __future__ import annotations

import json
import re
import textwrap

from ddtorch.cli import CONF
from ddtorch.cli.objective import Objective
from ddtorch.experiment import Experiment
from ddtorch.plot_settings import Plot
from ddtorch.settings import Settings, imported, plain, schema

GROUPS_OF_CLASSES = ("model", "data", "solver")
LIGHTNING_GROUPS = ("trainer", "callbacks", "logger")
_USAGE = """\
ddtorch: double-descent curves, with the theory drawn over them.

  ddtorch model=rff width=2000                       one fit
  ddtorch -m model=rff solver=exact width=auto       a curve: -m sweeps
  ddtorch experiment=legendre                        a ready experiment
  ddtorch experiment=table data.path=FILE data.target=COLUMN
  ddtorch plot OUT [OUT ...] plot.y=weight_norm      draw finished runs again

Sweep any key with a,b,c or 'range(20,401,20)' or log:10:1000:5.
Hydra's own flags are under --hydra-help.
"""
_LIGHTNING = """
trainer.KEY is any argument of Lightning's Trainer, such as trainer.max_epochs or trainer.precision.
Ready ones are below; take several as callbacks=[a,b], and change one as
trainer.callbacks.early_stopping.patience=3."""


def built_in(group: str) -> dict[str, type[Settings]]:
    """The class that each YAML file of a group names."""
    return {
        path.stem: imported(path.read_text("utf-8").partition("_target_:")[2].split()[0], group)
        for path in sorted((CONF / group).glob("*.yaml"))
    }


def keys(kind: type[Settings]) -> dict[str, tuple[str, str]]:
    """Each key's default as it is typed, and its meaning."""
    return {
        kind.prefix + name: (json.dumps(plain(default)).strip('"'), about["help"])
        for name, (default, _, about) in schema(kind).items()
        if "help" in about
    }


def general_keys() -> dict[str, tuple[str, str]]:
    """The keys that every model, data set and solver has."""
    return keys(Experiment) | keys(Objective) | keys(Plot)


def _listed(entries: dict[str, tuple[str, str]]) -> list[str]:
    return [f"  {f'{key}={default}':<32} {meaning}" for key, (default, meaning) in entries.items()]


def lightning_choices() -> dict[str, str]:
    """Each ready choice of Trainer arguments, with the comment that its file opens with."""
    return {
        f"{group}={path.stem}": next(
            line[2:] for line in path.read_text("utf-8").splitlines() if re.match("# [^@]", line)
        )
        for group in LIGHTNING_GROUPS
        for path in sorted((CONF / group).glob("*.yaml"))
    }


def help_text() -> str:
    lines = [_USAGE, *_listed(general_keys())]
    for group in GROUPS_OF_CLASSES:
        shared: dict[str, list[str]] = {}
        for name, kind in built_in(group).items():
            shared.setdefault("\n".join(_listed(keys(kind))), []).append(name)
        for listing, names in shared.items():
            lines += ["", f"{group}={' | '.join(names)}", *filter(None, [listing])]
    lines += [_LIGHTNING, *(f"  {name:<32} {text}" for name, text in lightning_choices().items())]
    recipes = sorted(
        p.relative_to(CONF / "experiment").with_suffix("").as_posix()
        for p in (CONF / "experiment").rglob("*.yaml")
    )
    return "\n".join(
        [
            *lines,
            "",
            textwrap.fill("experiment=" + " | ".join(recipes), 100, subsequent_indent="  "),
        ]
    )
