"""`solver=cocoa`: its optimiser's arguments, when it has converged, and its own columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ddtorch.engines.base import checked
from ddtorch.engines.curve import checks
from ddtorch.engines.descent import Converged
from ddtorch.engines.stages import LinearStage
from ddtorch.engines.workspace import Workspace
from ddtorch.lazy import torch
from ddtorch.linalg.system import squares
from ddtorch.scores.predictions import Scores
from ddtorch.solvers.cocoa import CoCoA
from ddtorch.solvers.linear import REACHED


def solver_of(stage: LinearStage) -> CoCoA:
    return checked(stage.lead.solver, CoCoA)


def optimizer_options(work: Workspace, stage: LinearStage) -> dict[str, Any]:
    streams = {"seed": work.draws.seed, "trials": work.draws.trials, "visit": stage.visit}
    return solver_of(stage).optimizer_options | streams


def convergence_checks(stage: LinearStage, rounds: int) -> list[int]:
    return checks(rounds, 2.0) if solver_of(stage).tolerance else [rounds]


def converged(stage: LinearStage) -> Converged:
    """The gradient must have all but vanished, and a penalised fit must be at the ridge solution.

    A tiny penalty has a tiny gradient wherever the fit interpolates, however far off that is.
    """
    point, tolerance = stage.lead, solver_of(stage).tolerance
    train, y = stage.design.train, stage.design.y[:, :, None]
    first_slope = squares(train.transposed_times(y, [point.params]))
    is_tall = point.knows_truth and point.params <= point.n

    def has_converged(weights: torch.Tensor) -> torch.Tensor:
        slope = train.transposed_times(y - train.times(weights), [point.params])
        size = squares(slope - stage.penalties * weights)
        flat: torch.Tensor = size <= tolerance**2 * first_slope
        if stage.exact is not None:
            return flat & ((stage.ridge == 0) | (stage.distance(weights) <= REACHED))
        # The distance from the ridge solution is at most the slope's size over λ.
        near = size <= (REACHED * stage.ridge) ** 2 * squares(weights)
        return flat & ((stage.ridge == 0) | near | is_tall)

    return has_converged


def traffic(stage: LinearStage, rounds: Sequence[int]) -> Scores:
    """After each of these numbers of rounds, in which every node sends its predictions."""
    each_round = stage.design.problem.targets[0].nbytes * len(solver_of(stage).sizes(stage.lead))
    sent = stage.start.new_tensor(rounds) * each_round
    return {"bytes_exchanged": sent.expand(len(stage.start), -1)}


def columns(stage: LinearStage) -> dict[str, Any]:
    sizes = solver_of(stage).sizes(stage.lead)
    found: dict[str, Any] = {"blocks": str(list(sizes)).replace(" ", "")}
    if stage.exact is not None:
        found["central_mse"] = stage.scores(stage.exact)["test_mse"]
    return found
