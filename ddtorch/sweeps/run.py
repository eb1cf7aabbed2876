"""A sweep from its checked points to its table."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from ddtorch.experiment import Point
from ddtorch.job import Job
from ddtorch.lazy import pd, torch
from ddtorch.store.folder import check_folder
from ddtorch.store.part import Part
from ddtorch.store.results import Store
from ddtorch.sweeps import limits, processes
from ddtorch.sweeps.plan import plan
from ddtorch.sweeps.publish import Publisher, done_rows
from ddtorch.sweeps.recommend import can_search, searched
from ddtorch.sweeps.resuming import keeping_together
from ddtorch.sweeps.work import Worker
from ddtorch.views.panels import check_plot
from ddtorch.views.recommendation import Recommendation

Executor = Callable[[Sequence[Job], Worker], Iterator[Part]]


def serial(jobs: Sequence[Job], worker: Worker) -> Iterator[Part]:
    """Run the jobs one after another, in this process."""
    for job in jobs:
        yield from worker.parts(job)


def with_ranks(execute: Executor) -> Executor:
    """`execute`, except that a job of several processes gets them started on this machine."""

    def run(jobs: Sequence[Job], worker: Worker) -> Iterator[Part]:
        for size in sorted({job.processes for job in jobs}):
            own = [job for job in jobs if job.processes == size]
            yield from execute(own, worker) if size == 1 else processes.spawned(own, worker, size)

    return run


class Sweep:
    """Checked points, planned into jobs. Whatever is refused is refused before any work or file.

    `swept` are the keys that get a column of their own, and `say` is given the lines for the user.
    """

    def __init__(
        self,
        points: Sequence[Point],
        swept: Sequence[str],
        say: Callable[[str], None] | None = None,
    ) -> None:
        self.points, self.swept, self.say = points, swept, say
        self.jobs = plan(points)
        self.recommendations: list[Recommendation] = []
        out = points[0].out
        self.out = Path(out).expanduser().absolute() if out else None
        if self.out:
            check_folder(self.out, pdf=points[0].plot.pdf)
        check_plot(points[0].plot, {key for point in points for key in point.identity})
        for data in {id(point.data): point.data for point in points}.values():
            data.prepare()

    def run(self, execute: Executor = serial, *, remote: bool = False) -> pd.DataFrame:
        """Compute the rows that `out` lacks, and return all of this sweep's rows.

        `remote` says that `execute` sends the jobs to other machines, which check their own limits.
        If `solver.processes` is the size of the torchrun job around this process, its ranks share
        the work, and those after the first return no rows.
        """
        self._account_for_data()
        self.search()
        worker = Worker(self.out, keeps_model=self.jobs[0].saves_model)
        size = processes.launched_ranks()
        if size == 1 or any(point.solver.process_count != size for point in self.points):
            store = Store(self.out)
            todo = self._missing(done_rows(store, self.points, self.out))
            if not remote:
                todo = limits.placed(todo)
                limits.check(todo)
            return self._collect(store, todo, worker, execute if remote else with_ranks(execute))
        limits.check(self.jobs, processes.launched_ranks_here())
        with processes.launched_group(self.points[0].device):
            is_first = torch.distributed.get_rank() == 0
            store = Store(self.out if is_first else None)
            done = processes.from_first_rank(lambda: done_rows(store, self.points, self.out))
            todo = self._missing(done)
            if is_first:
                return self._collect(store, todo, worker, serial)
            list(serial(todo, worker))
            return pd.DataFrame({"status": []})

    def _account_for_data(self) -> None:
        """With nobody to tell, as from Python, a warning says that rows were left out."""
        sources = {id(point.data): point.data for point in self.points}.values()
        for account, data in {data.account(): data for data in sources}.items():
            if account and self.say:
                self.say(account)
            elif data.rows_left_out:
                warnings.warn(account, stacklevel=4)

    def search(self) -> None:
        """If a search is asked for and not yet made, replace the points by those that it picks."""
        if self.recommendations or not can_search(self.points):
            return
        self.points, self.recommendations = searched(self.points)
        self.jobs = plan(self.points)
        self.swept = list(dict.fromkeys([*self.swept, "model", "width", "ridge"]))

    def _missing(self, finished: Mapping[str, set[int]]) -> list[Job]:
        left = [rest for job in self.jobs for rest in job.missing(finished)]
        return keeping_together(left, self.out / "checkpoints") if self.out else left

    def _tell_if_not_logged(self, part: Part) -> None:
        """The table would not show this failure, if the rows were finished before."""
        rows = part.tables["rows"]
        if part.watched and rows["status"][0] == "failed":
            tell = self.say or warnings.warn
            tell(f"A fit failed under your logger or callbacks: {rows['reason'][0]}")

    def _collect(
        self, store: Store, todo: list[Job], worker: Worker, execute: Executor
    ) -> pd.DataFrame:
        total, left = sum(job.rows for job in self.jobs), sum(job.rows for job in todo)
        if self.say:
            if notice := next(filter(None, (p.solver.notice(p) for p in self.points)), None):
                self.say(notice)
            if left < total:
                self.say(f"{total - left} of {total} rows are already in {self.out}.")
        publisher = Publisher(self.points, self.swept, store, self.out)
        publisher.write_config()
        done, next_table = total - left, time.monotonic()
        with tqdm(total=total, initial=done, unit="row", leave=False, disable=None) as bar:
            worker = replace(
                worker, on_rows=bar.update, on_curve=publisher.live_curve if self.out else None
            )
            try:
                for part in execute(todo, worker):
                    store.add(part)
                    self._tell_if_not_logged(part)
                    done += len(part.tables["rows"]["trial"])
                    bar.update(done - bar.n)
                    # Rewriting the table may take a tenth of the time, however large it grows.
                    if done < total and (started := time.monotonic()) >= next_table:
                        publisher.write_table()
                        next_table = started + 10 * (time.monotonic() - started)
            except BaseException:
                with contextlib.suppress(OSError):
                    publisher.write_table()
                raise
            finally:
                publisher.close()
        if any(point.device == "cuda" for point in self.points) and not torch.cuda.is_available():
            # The jobs ran elsewhere. The theory's lines and the chosen model are computed here.
            publisher.points = [replace(point, device="cpu") for point in self.points]
        return publisher.finish(self.say, self.recommendations)
