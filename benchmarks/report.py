"""From a race to its row, and from rows to the benchmark page."""

import math
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from benchmarks.harness import ROOT, Race, Timing, measure

PAGE = ROOT / "docs/benchmarks.md"
HEADER = ("job", "s", "MB", "rate", "peer", "peer s", "peer MB", "ratio", "target", "gap", "why")


def _gap(ours, theirs):
    """The largest relative difference over the points that the peer answered."""
    gaps = [abs(ours[key] / value - 1) for key, value in theirs.items()]
    return math.inf if np.isnan(gaps).any() else max(gaps)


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
            peer = measure(entry, ours=False)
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
            f"{self.race.target:.2g}",
            "" if self.gap is None else f"{self.gap:.0e}" + " (differs)" * self.differs,
            "" if self.met else _reason(_profile(entry)),
        ]


def line(cells):
    return f"| {' | '.join(cells)} |"


def table(header, rows):
    return "\n".join([line(header), line(["---"] * len(header)), *map(line, rows)])


def publish(name, text):
    """Replace what stands between the page's two <!-- name --> marks."""
    mark = f"<!-- {name} -->"
    before, _, after = re.split(re.escape(mark), PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(f"{before}{mark}\n{text}\n{mark}{after}", encoding="utf-8")
