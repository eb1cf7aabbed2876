"""python -m benchmarks [SECTION …] [--only REGEX]: time the sections, and rewrite their page."""

import argparse
import gc
import logging
import os
import re
import warnings
from functools import partial

import torch

from benchmarks import arrays, matrix, models, report, stock_hydra, whole
from benchmarks.harness import call, matmul_rate

SECTIONS = {
    "targets": lambda: [*arrays.targets(), *models.targets(), *whole.targets()],
    "shapes": arrays.shapes,
    "growth": whole.growth,
    "processes": matrix.processes,
    "ranks": whole.ranks,
    **{name: partial(matrix.races, model) for name, model in matrix.MODELS.items()},
    "published": whole.published,
}


def load_libraries():
    """Before the forks, so that imports are not timed. A thread pool would not survive them."""
    torch.set_num_threads(1)
    call("-m solver=exact,gd,sgd,cocoa width=4,8 solver.epochs=2")
    call("-m model=ntk,mlp,forest data.n=20 width=2 solver.epochs=2")
    stock_hydra.with_files(1)
    gc.freeze()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS)[:-1], metavar="SECTION")
    parser.add_argument("--only", help="print the rows whose name matches, and leave the page")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}; choose from {', '.join(SECTIONS)}")
    if {"targets", "published"} & set(options.sections) and not os.environ.get("DDTORCH_DATA"):
        parser.error("set DDTORCH_DATA to the folder that holds mnist/")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    load_libraries()
    rate = matmul_rate()
    for section in options.sections:
        print(f"\n{section}", flush=True)
        rows = []
        for race in SECTIONS[section]():
            if re.search(options.only or "", race.name):
                rows.append(report.Row.of(race).cells(rate))
                print(report.line(rows[-1]), flush=True)
        if not options.only:
            report.publish(section, report.table(report.HEADER, rows))
            report.publish("overview", report.overview(matrix.MODELS, matrix.INTERFACES))
            report.publish("machine", report.machine(rate))


if __name__ == "__main__":
    main()
