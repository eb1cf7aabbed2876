"""Time the sections, store their rows in benchmarks/results/, and rewrite docs/benchmarks.md."""

import argparse
import gc
import logging
import os
import re
import time
import traceback
import warnings
from functools import cache, partial

import torch

from benchmarks import (
    arrays,
    harness,
    matrix,
    memory,
    models,
    networks,
    report,
    stock_hydra,
    tables,
    theory,
    whole,
)


@cache
def load_libraries():
    """Before the forks, so that imports are not timed. A thread pool would not survive them."""
    torch.set_num_threads(1)
    harness.call("-m solver=exact,gd,sgd,cocoa width=4,8 solver.epochs=2")
    harness.call("-m model=ntk,mlp,forest data.n=20 width=2 solver.epochs=2")
    harness.call("engine=lightning width=4 solver.epochs=2")
    stock_hydra.with_files(1)
    gc.freeze()


def raced(*sources):
    def rows(only):
        load_libraries()
        for source in sources:
            races = (race for race in source() if re.search(only, race.name))
            yield from (report.Row.of(race).cells() for race in races)

    return rows


def tabled(header, source, only):
    return (dict(zip(header, cells, strict=True)) for cells in source(only))


SECTIONS = {
    "commands": raced(whole.commands),
    "sweeps": raced(models.linear_sweeps),
    "networks": raced(models.network_sweeps, networks.races, models.under_a_trainer),
    "arrays": raced(arrays.races),
    "tables": raced(tables.races),
    "theory": raced(theory.races),
    "growth": raced(whole.growth),
    "memory": partial(tabled, memory.HEADER, memory.rows),
}
ON_REQUEST = {
    "published": raced(whole.published),
    "matrix": raced(arrays.shapes, matrix.races, matrix.processes),
    "gpu": partial(tabled, networks.GPU_HEADER, networks.gpu_rows),
}


def options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    known = ", ".join([*SECTIONS, *ON_REQUEST])
    parser.add_argument("sections", nargs="*", default=[*SECTIONS], metavar="SECTION", help=known)
    parser.add_argument("--only", default="", help="print the rows that match, and store nothing")
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="run each job once on one thread, print its CPU time, and store nothing",
    )
    parser.add_argument("--page", action="store_true", help="only rewrite the page from the rows")
    given = parser.parse_args()
    if unknown := set(given.sections) - {*SECTIONS, *ON_REQUEST}:
        parser.error(f"there is no section {unknown.pop()}; choose from {known}")
    if not (given.page or os.environ.get("DDTORCH_DATA")):
        parser.error("set DDTORCH_DATA to the folder that holds mnist/ and tables/california.csv")
    return given


def main():
    given, failed = options(), []
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    harness.REHEARSAL = given.rehearse
    for section in () if given.page else given.sections:
        print(f"\n{section}", flush=True)
        started, rows = time.perf_counter(), []
        try:
            for row in (SECTIONS | ON_REQUEST)[section](given.only):
                rows.append(row)
                print(report.line(row.values()), flush=True)
        except Exception:  # the other sections are still worth their time
            traceback.print_exc()
            failed.append(section)
            continue
        print(f"{section} took {time.perf_counter() - started:.0f} s", flush=True)
        if not (given.only or given.rehearse):
            report.store(section, rows)
            report.publish()
    if given.page:
        report.publish()
    if failed:
        raise SystemExit(f"These sections failed, and keep their earlier rows: {', '.join(failed)}")


if __name__ == "__main__":
    main()
