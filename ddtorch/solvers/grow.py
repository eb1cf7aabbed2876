"""Growing a tree ensemble once, and scoring it at every size on the way."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ddtorch.job import Job
from ddtorch.lazy import torch
from ddtorch.models import Model
from ddtorch.models.trees import Ensemble
from ddtorch.scoring import Scores, errors
from ddtorch.solvers.base import Sharing, Solver

if TYPE_CHECKING:
    from ddtorch.experiment import Point


@dataclass(frozen=True, kw_only=True)
class Grow(Solver):
    """The trees' own solver, which they get by default."""

    def fits(self, model: Model) -> bool:
        return isinstance(model, Ensemble)

    def sharing(self, point: Point) -> Sharing:
        return (("width", "model.trees") if point.data.nested_in_width else ("model.trees",),)

    def memory(self, point: Point) -> int:
        return (point.n + point.source.test_rows) * point.fake_features * 2

    def fit(self, job: Job) -> None:
        problem, model, fakes = job.problem(), job.lead.model, job.lead.fake_features
        assert isinstance(model, Ensemble)
        splits = [problem.padded_inputs(fakes, test=test)[0] for test in (False, True)]
        inputs, n = torch.cat(splits).float().cpu().numpy(), job.lead.n
        targets = {"train": problem.targets.cpu(), "test": problem.test[1].cpu()}

        wanted: dict[int, dict[int, list[int]]] = {}  # by leaves, then by trees
        for position, point in enumerate(job.points):
            assert isinstance(point.model, Ensemble)
            leaves, trees = point.model.size(point)
            wanted.setdefault(leaves, {}).setdefault(trees, []).append(position)
        most = max(map(max, wanted.values()))
        seeds = (job.draws.generators("trees")[0].random(most) * 2**32).astype(np.int64).tolist()
        sums: dict[int, Any] = dict.fromkeys(wanted, 0.0)
        shares, kept = 0.0, []
        training = np.asfortranarray(inputs[:n])  # splits read one column at a time
        members = model.members(training, targets["train"][0].numpy(), max(wanted), seeds)
        for trees, member in enumerate(members, 1):
            shares += member.share
            if job.keeps_model:
                kept.append([*map(torch.as_tensor, member[:4]), member.share])
            for leaves, by_trees in wanted.items():
                if trees <= max(by_trees):
                    sums[leaves] = sums[leaves] + member.predict(inputs, leaves)
                if trees in by_trees:
                    both = torch.as_tensor(sums[leaves] / shares)[None, :, None]
                    scores: Scores = {}
                    for (split, labels), part in zip(
                        targets.items(), (both[:, :n], both[:, n:]), strict=True
                    ):
                        scores |= errors(split, part, labels, problem.data.has_classes)
                    job.record(by_trees[trees], scores)
        if job.keeps_model:
            job.model = {"members": kept, "leaves": max(wanted), "fakes": fakes}
