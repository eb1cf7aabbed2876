"""The `trees` engine: grow an ensemble once, and score it at every size on the way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ddtorch.engines.base import Engine, Sharing, checked
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.lazy import torch
from ddtorch.models.trees import Ensemble
from ddtorch.scores.predictions import errors
from ddtorch.scores.rows import Outcome


@dataclass(frozen=True)
class TreesEngine(Engine):
    name: ClassVar[str] = "trees"

    def supports(self, point: Point) -> bool:
        return point.solver.algorithm == "grow"

    def sharing(self, point: Point) -> Sharing:
        return (("width", "model.trees") if point.data.nested_in_width else ("model.trees",),)

    def memory(self, points: Sequence[Point], trials: int) -> int:
        """The inputs again, joined and in float32, and a running prediction for each tree size."""
        lead, source = points[-1], points[-1].source
        sizes = {p.model.size(p)[0] for p in points if isinstance(p.model, Ensemble)}
        inputs = 3 * source.inputs // 2 + 3 * lead.fake_features
        return (lead.n + source.test_rows) * (inputs + (len(sizes) + 4) * source.outputs)

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        problem, model, fakes = (
            work.problem(),
            checked(work.lead.model, Ensemble),
            work.lead.fake_features,
        )
        splits = [problem.padded_inputs(fakes, test=test)[0] for test in (False, True)]
        inputs, n = torch.cat(splits).float().cpu().numpy(), work.lead.n
        y, y_test, classes = problem.targets.cpu(), problem.test[1].cpu(), problem.data.has_classes

        wanted: dict[int, dict[int, list[int]]] = {}  # by leaves, then by trees
        for position, point in enumerate(work.points):
            leaves, trees = checked(point.model, Ensemble).size(point)
            wanted.setdefault(leaves, {}).setdefault(trees, []).append(position)
        most = max(map(max, wanted.values()))
        seeds = (work.draws.generators("trees")[0].random(most) * 2**32).astype(np.int64).tolist()
        sums: dict[int, Any] = dict.fromkeys(wanted, 0.0)
        shares, kept = 0.0, []
        training = np.asfortranarray(inputs[:n])  # splits read one column at a time
        for trees, member in enumerate(
            model.members(training, y[0].numpy(), max(wanted), seeds), 1
        ):
            shares += member.share
            if work.keeps_model:
                kept.append([*map(torch.as_tensor, member[:4]), member.share])
            for leaves, by_trees in wanted.items():
                if trees <= max(by_trees):
                    sums[leaves] = sums[leaves] + member.predict(inputs, leaves)
                if trees in by_trees:
                    both = torch.as_tensor(sums[leaves] / shares)[None, :, None]
                    scores = errors("train", both[:, :n], y, classes)
                    scores |= errors("test", both[:, n:], y_test, classes)
                    state = {"members": kept, "leaves": leaves, "fakes": fakes}
                    yield Outcome(by_trees[trees], scores, model=state if kept else None)
