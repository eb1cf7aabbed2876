"""`--help`, written from the settings classes so that it cannot go stale."""

from __future__ import annotations

import json
import textwrap
from pathlib import Path

from ddtorch.experiment import Experiment
from ddtorch.plot_settings import Plot
from ddtorch.settings import Settings, imported, plain, schema

_USAGE = """\
ddtorch: double-descent curves, with the theory drawn over them.

  ddtorch model=rff width=2000                       one fit
  ddtorch -m model=rff solver=exact width=auto       a curve: -m sweeps
  ddtorch experiment=legendre                        a ready experiment
  ddtorch experiment=table data.path=FILE data.target=COLUMN

Sweep any key with a,b,c or 'range(20,401,20)' or log:10:1000:5.
Hydra's own flags are under --hydra-help.
"""


def built_in(conf: Path, group: str) -> dict[str, type[Settings]]:
    """The class that each YAML file of a group names."""
    return {
        path.stem: imported(path.read_text().partition("_target_:")[2].split()[0], group)
        for path in sorted((conf / group).glob("*.yaml"))
    }


def keys(kind: type[Settings]) -> dict[str, tuple[str, str]]:
    """Each key's default as it is typed, and its meaning."""
    return {
        kind.prefix + name: (json.dumps(plain(default)).strip('"'), about["help"])
        for name, (default, _, about) in schema(kind).items()
        if "help" in about
    }


def _listed(entries: dict[str, tuple[str, str]]) -> list[str]:
    return [f"  {f'{key}={default}':<32} {meaning}" for key, (default, meaning) in entries.items()]


def help_text(conf: Path) -> str:
    lines = [_USAGE, *_listed(keys(Experiment) | keys(Plot))]
    for group in ("model", "data", "solver"):
        shared: dict[str, list[str]] = {}
        for name, kind in built_in(conf, group).items():
            shared.setdefault("\n".join(_listed(keys(kind))), []).append(name)
        for listing, names in shared.items():
            lines += ["", f"{group}={' | '.join(names)}", *filter(None, [listing])]
    recipes = sorted(
        p.relative_to(conf / "experiment").with_suffix("").as_posix()
        for p in (conf / "experiment").rglob("*.yaml")
    )
    return "\n".join(
        [
            *lines,
            "",
            textwrap.fill("experiment=" + " | ".join(recipes), 100, subsequent_indent="  "),
        ]
    )
