"""python -m benchmarks [SECTION …] [--only TEXT]: print Markdown tables."""

import argparse
import logging
import os
import platform
import warnings

import torch

import ddtorch.training.linear  # noqa: F401  (imported before the forks, so not timed)
from benchmarks import arrays, models, whole
from benchmarks.harness import disagreement, matmul_rate, measure

SECTIONS = {
    "targets": lambda: [*arrays.targets(), *models.targets(), *whole.targets()],
    "shapes": arrays.shapes,
    "models": models.python_races,
    "commands": models.command_races,
    "growth": whole.growth,
    "ranks": whole.ranks,
    "published": whole.published,
}


def row(race, rate):
    ours = measure(race.ours, ours=True)
    share = f"{ours.operations / ours.seconds / rate:.0%}" if ours.operations else ""
    cells = [race.name, f"{ours.seconds:.3g}", f"{ours.megabytes:.0f}"]
    if not race.peers:
        return cells
    rivals = []
    for name, entry in race.peers.items():
        timing = measure(entry, ours=False)
        compared = race.tolerance is not None and timing.answer is not None
        gap = disagreement(ours.answer, timing.answer) if compared else None
        # A peer that gives another answer counts only if none gives the same.
        rivals.append(
            (compared and gap > race.tolerance, timing.seconds, name, gap, timing.megabytes)
        )
    differs, seconds, name, gap, megabytes = min(rivals, key=lambda rival: rival[:2])
    ratio = seconds / ours.seconds
    agreement = "" if gap is None else f"{gap:.0e}" + " (differs)" * bool(differs)
    verdict = f"{ratio:.3g}" if ratio >= race.target else f"**{ratio:.3g}**"
    return [
        *cells,
        share,
        name,
        f"{seconds:.3g}",
        f"{megabytes:.0f}",
        verdict,
        f"{race.target:.2g}",
        agreement,
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS)[:-1], metavar="SECTION")
    parser.add_argument("--only", default="", help="rows whose name holds this text")
    options = parser.parse_args()
    if "targets" in options.sections and not os.environ.get("DDTORCH_DATA"):
        parser.error("set DDTORCH_DATA to the folder that holds mnist/")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    rate = matmul_rate()
    print(
        f"{os.cpu_count()} {platform.machine()} cores, torch {torch.__version__}, "
        f"{rate / 1e9:.0f} GFLOP/s in float64"
    )
    header = ["job", "s", "MB", "rate", "peer", "peer s", "peer MB", "ratio", "target", "gap"]
    for section in options.sections:
        races = [race for race in SECTIONS[section]() if options.only in race.name]
        for number, race in enumerate(races):
            cells = row(race, rate)
            if not number:
                print(
                    f"\n## {section}\n\n| {' | '.join(header[: len(cells)])} "
                    f"|\n|{' --- |' * len(cells)}"
                )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
