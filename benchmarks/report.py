"""From a race to its row, and from rows to the benchmark page."""

import math
import os
import platform
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import ROOT, Race, Timing, measure

PAGE = ROOT / "docs/benchmarks.md"
_LIBRARIES = ("torch", "lightning", "numpy", "scipy", "scikit-learn", "himalaya", "hydra-core")
HEADER = ("job", "s", "MB", "rate", "peer", "peer s", "peer MB", "ratio", "target", "gap", "why")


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
    shares = [(place, seconds / profile.total()) for place, seconds in profile.most_common(3)]
    return ", ".join(f"{place} {share:.0%}" for place, share in shares if place and share >= 0.1)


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

    @property
    def ratio(self):
        return self.peer.seconds / self.ours.seconds

    @property
    def met(self):
        return self.ratio >= self.race.target

    def cells(self, rate):
        entry = self.race.ours
        operations = measure(entry.arithmetic or entry, ours=True).operations
        return [
            self.race.name,
            f"{self.ours.seconds:.3g}",
            f"{self.ours.megabytes:.0f}",
            f"{operations / self.ours.seconds / rate:.0%}" if operations else "",
            self.peer_name,
            f"{self.peer.seconds:.3g}",
            f"{self.peer.megabytes:.0f}",
            f"{self.ratio:.3g}" if self.met else f"**{self.ratio:.3g}**",
            f"{self.race.target:.2g}" if self.race.target else "",
            "" if self.gap is None else f"{self.gap:.0e}" + " (differs)" * self.differs,
            "" if self.met else _reason(_profile(entry)),
        ]


def line(cells):
    return f"| {' | '.join(cells)} |"


def table(header, rows):
    return "\n".join([line(header), line(["---"] * len(header)), *map(line, rows)])


def _around(name):
    """The page before, between and after its two <!-- name --> marks."""
    return PAGE.read_text(encoding="utf-8").split(f"<!-- {name} -->")


def publish(name, text):
    before, _, after = _around(name)
    PAGE.write_text(f"<!-- {name} -->".join([before, f"\n\n{text}\n\n", after]), encoding="utf-8")


def machine(rate):
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return (
        f"Measured on {os.cpu_count()} cores ({processor[1] if processor else platform.machine()}) "
        f"with {psutil.virtual_memory().total / 2**30:.0f} GB, whose float64 matrix product runs "
        f"at about {5 * round(rate / 5e9)} GFLOP/s.\n"
        f"Python {platform.python_version()}, {libraries}."
    )


def overview(models, interfaces):
    """From the page's own tables, so that it stays true when only some are timed again."""
    ratios = defaultdict(lambda: defaultdict(list))
    for model in models:
        for row in _around(model)[1].strip().splitlines()[2:]:
            cells = dict(zip(HEADER, map(str.strip, row.split("|")[1:]), strict=False))
            solver, interface = cells["job"].split(",")[0], cells["job"].split(": ")[1]
            ratios[f"{model} × {solver}"][interface].append(cells["ratio"])

    def cell(shown):
        values, met = [float(r.strip("*")) for r in shown], sum("*" not in r for r in shown)
        return f"{min(values):.2g} to {max(values):.2g} ({met}/{len(values)})"

    rows = [[pair, *(cell(own[name]) for name in interfaces)] for pair, own in ratios.items()]
    return table(["", *interfaces], rows)
