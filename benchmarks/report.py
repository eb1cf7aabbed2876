"""From a race to its row, from rows to their CSV files, and from those to the benchmark page."""

import csv
import math
import os
import platform
import re
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import ROOT, Race, Timing, measure

PAGE = ROOT / "docs/benchmarks.md"
RESULTS = ROOT / "benchmarks/results"
WAIT = 1.0  # seconds; nobody waits for a job that both contestants finish sooner
_LIBRARIES = ("torch", "lightning", "numpy", "scipy", "scikit-learn", "himalaya", "hydra-core")
_HEADER = ("job", "s", "MB", "peer", "peer s", "peer MB", "result", "target", "gap", "why")
_TITLES = {
    "commands": "Commands",
    "sweeps": "Linear sweeps in Python",
    "networks": "Networks and trees",
    "arrays": "Array functions",
    "tables": "Tables",
    "theory": "Kernels, classifiers and theory",
    "growth": "Growth",
}


def _gap(ours, theirs):
    """The largest relative difference over the points that the peer answered."""
    gaps = [abs(ours[key] / value - 1) for key, value in theirs.items()]
    return math.inf if np.isnan(gaps).any() else float(max(gaps))


def _profile(entry):
    own = measure(entry, ours=True)
    if not entry.profiled:
        return own.profile
    inner = measure(entry.profiled, ours=True)
    share = inner.seconds / inner.profile.total()
    spent = Counter({place: seconds * share for place, seconds in inner.profile.items()})
    return spent + Counter(imports=own.seconds - inner.seconds)


def _reason(profile):
    """The places that take most of the time."""
    shares = [(place, seconds / profile.total()) for place, seconds in profile.most_common()]
    named = [f"{place} {share:.0%}" for place, share in shares if place and share >= 0.08]
    return ", ".join(named[:4])


@dataclass(frozen=True)
class Row:
    race: Race
    ours: Timing
    peer_name: str
    peer: Timing
    gap: float | None

    @staticmethod
    def of(race):
        """Against the fastest peer; one with another answer counts only if none has the same."""
        ours, rows = measure(race.ours, ours=True), []
        around = measure(race.around, ours=False) if race.around else Timing(0, 0)
        for name, entry in race.peers.items():
            peer = measure(entry, ours=race.against_itself)
            compared = race.tolerance is not None and peer.answer is not None
            total = Timing(peer.seconds + around.seconds, max(peer.megabytes, around.megabytes))
            gap = _gap(ours.answer, peer.answer) if compared else None
            rows.append(Row(race, ours, name, total, gap))
        return min(rows, key=lambda row: (row.differs, row.peer.seconds))

    @property
    def differs(self):
        return self.gap is not None and self.gap > self.race.tolerance

    def cells(self):
        ratio, target = self.peer.seconds / self.ours.seconds, self.race.target
        counts = target and max(self.ours.seconds, self.peer.seconds) >= WAIT
        misses = counts and ratio < target
        return {
            "job": self.race.name,
            "s": f"{self.ours.seconds:.3g}",
            "MB": f"{self.ours.megabytes:.0f}",
            "peer": self.peer_name,
            "peer s": f"{self.peer.seconds:.3g}",
            "peer MB": f"{self.peer.megabytes:.0f}",
            "result": f"{ratio:.3g}× as fast" if target >= 1 else f"{1 / ratio:.3g}× as long",
            "target": f"{max(target, 1 / target):.3g}×" if counts else "",
            "met": "" if not counts else "no" if misses else "yes",
            "gap": "" if self.gap is None else f"{self.gap:.0e}" + " (differs)" * self.differs,
            "why": _reason(_profile(self.race.ours)) if misses else "",
        }


def machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return (
        f"{os.cpu_count()} cores ({processor[1] if processor else platform.machine()}) with "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, Python {platform.python_version()}, "
        f"{libraries}"
    )


def store(section, rows):
    """Replace the section's file. Its first row says where they were all measured."""
    RESULTS.mkdir(exist_ok=True)
    with (RESULTS / f"{section}.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, [*rows[0], "machine"], lineterminator="\n")
        writer.writeheader()
        writer.writerows([row | {"machine": machine()} for row in rows[:1]] + rows[1:])


def stored(section):
    path = RESULTS / f"{section}.csv"
    if not path.exists():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def line(cells):
    return f"| {' | '.join(cells)} |"


def table(header, rows):
    return "\n".join([line(header), line(["---"] * len(header)), *map(line, rows)])


def _shown(row):
    result = f"**{row['result']}**" if row["met"] == "no" else row["result"]
    return [(row | {"result": result})[name] for name in _HEADER]


def _tally(rows):
    counted = [row["met"] for row in rows if row["met"]]
    return f"{counted.count('yes')} of the {len(counted)} rows that have a target meet it."


def _jobs():
    cells, rows = [], []
    for section, title in _TITLES.items():
        own = stored(section)
        heading = f"**{title}** (`{section}`)" + ": not measured" * (not own)
        cells += [[heading, *[""] * (len(_HEADER) - 1)], *map(_shown, own)]
        rows += own
    return f"{_tally(rows)}\n\n" * bool(rows) + table(_HEADER, cells)


def _machines():
    """Which sections ran where, if not all in one place."""
    places = {}
    for section in (*_TITLES, "memory", "published", "matrix"):
        for row in stored(section)[:1]:
            places.setdefault(row["machine"], []).append(section)
    return " ".join(
        f"Measured on {place}" + f" ({', '.join(sections)})" * (len(places) > 1) + "."
        for place, sections in places.items()
    )


def _memory(rows):
    shares = sorted((float(row["estimate / real"]), row["job"]) for row in rows)
    within = sum(0.5 <= share <= 2 for share, _ in shares)
    return (
        f"It is within a factor of two for {within} of {len(rows)} jobs, and runs from "
        f"{shares[0][0]} times the real peak ({shares[0][1]}) to {shares[-1][0]} times "
        f"({shares[-1][1]}). [All the rows](../benchmarks/results/memory.csv)."
    )


def _matrix(rows):
    return f"{_tally(rows)} [All {len(rows)} rows](../benchmarks/results/matrix.csv)."


def _as_stored(rows):
    header = [name for name in rows[0] if name != "machine"]
    return table(header, [[row[name] for name in header] for row in rows])


def publish():
    """Rewrite all that lies between the page's pairs of <!-- name --> marks."""
    writers = {
        "memory": _memory,
        "published": lambda rows: table(_HEADER, map(_shown, rows)),
        "matrix": _matrix,
        "gpu": _as_stored,
    }
    parts = {name: stored(name) and write(stored(name)) for name, write in writers.items()}
    page = PAGE.read_text(encoding="utf-8")
    for name, text in (parts | {"jobs": _jobs(), "machine": _machines()}).items():
        mark = f"<!-- {name} -->"
        before, _, after = page.split(mark)
        text = text or "Not measured."
        page = mark.join([before, f"\n{text}\n" + "\n" * text.endswith("|"), after])
    PAGE.write_text(page, encoding="utf-8")
