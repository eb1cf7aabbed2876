"""Leave-one-out residuals from a fit's own factorisation, with no refitting.

A sample's *leverage* is the weight that its own target has in its fitted value, and its *slack* is
1 − leverage. Its leave-one-out residual is its training residual over its slack. Where the fit
interpolates the sample, both are zero or nearly so, and their ratio needs the care taken here.
"""

from __future__ import annotations

from collections.abc import Callable

from ddtorch.lazy import torch
from ddtorch.linalg.columns import pieces
from ddtorch.linalg.system import System, solve_triangular, squared_lengths, squares

SMALL_SLACK = 1e-6
_ROUNDING = 30


def slack_outside(system: System, basis: torch.Tensor) -> torch.Tensor:
    """The (trials, samples) slack of a projection on the orthonormal columns of `basis`.

    `basis` is (trials, rows, rank), and has further rows if a penalty is stacked under A.
    Subtraction cannot tell 1e-14 from zero, so small values are recomputed as the squared
    distance of the sample's unit vector from the span.
    """
    by_sample = system.to_samples(basis[:, : system.rows])
    samples = by_sample.shape[1]
    if basis.shape[1] == basis.shape[2] and squared_lengths(basis.mT).all():
        return basis.new_zeros(len(basis), samples)
    slack = system.most_slack - squared_lengths(by_sample)
    doubtful = (slack < SMALL_SLACK).any(0).nonzero()[:, 0]
    for piece in pieces(len(doubtful), len(basis) * basis.shape[1]):
        small = doubtful[piece]
        units = (torch.arange(samples, device=basis.device)[:, None] == small).to(basis)[None]
        distance = basis @ by_sample[:, small].mT
        distance[:, : system.rows] -= system.to_rows(units)
        slack[:, small] = squared_lengths(distance.mT)
    return slack


def inverse_forms(
    lower: torch.Tensor, by_sample: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    """The (trials, samples) diagonal of P (L Lᵀ)⁻¹ Pᵀ, where `by_sample(M)` is P M.

    It is the squared length of each row of P L⁻ᵀ, which is made a few columns at a time.
    """
    trials, order, _ = lower.shape
    total = lower.new_zeros(())
    for piece in pieces(order, trials * order):
        top, inverse = piece.stop, lower.new_zeros(trials, order, piece.stop - piece.start)
        inverse[:, piece].diagonal(dim1=1, dim2=2).fill_(1)
        # L⁻ᵀ is upper triangular, so these columns are zero from the row `top` on.
        inverse[:, :top] = solve_triangular(lower[:, :top, :top].mT, inverse[:, :top], upper=True)
        total = total + squared_lengths(by_sample(inverse))
    return total


def left_out(residuals: torch.Tensor, slack: torch.Tensor) -> torch.Tensor:
    """Each sample's residual when it is left out, where no slack is lost to rounding.

    `residuals` has the outputs on one more axis than `slack`. A wide fit gives its duals and the
    diagonal of its inverse Gram matrix, which are those two over λ, and exist at λ = 0 too.
    """
    return residuals / slack[..., None]


def left_out_with_care(
    outside: torch.Tensor,
    slack: torch.Tensor,
    duals: torch.Tensor,
    inverse_diagonal: torch.Tensor,
    ridge: torch.Tensor | float,
    interpolated: torch.Tensor,
) -> torch.Tensor:
    """`left_out` at any penalty and leverage: (trials, samples, fits, outputs).

    Let H be the inverse of A Aᵀ + λI on the range of A. Sample i's residual is

        (outside_i + λ duals_i) / (slack_i + λ H_ii),

    where `outside` is the part of y outside that range, `slack` is 1 − leverage at λ = 0, and
    `duals` is H y. For a sample of leverage one (`interpolated`), outside_i and slack_i are zero
    but come out as rounding errors, which would swamp a small λ. So they are left out, and λ
    cancels.

    `outside` and `duals` broadcast to the result's shape, and the others to its first three axes.
    """
    share = torch.where(interpolated, 1, ridge * torch.ones_like(inverse_diagonal))
    residuals = (share[..., None] * duals).addcmul_(outside, ~interpolated[..., None])
    return left_out(residuals, slack * ~interpolated + share * inverse_diagonal)


def loo_sse(
    outside: torch.Tensor,
    slack: torch.Tensor,
    duals: torch.Tensor,
    inverse_diagonal: torch.Tensor,
    ridge: torch.Tensor | float,
    cutoff: torch.Tensor,
) -> torch.Tensor:
    """The (trials, fits) sums of the squares of `left_out_with_care`.

    A sample has leverage one if deleting it leaves a singular value, √(slack_i / H_ii), under
    `cutoff`.
    """
    # The cut-off of a small matrix is a few eps, which rounding alone can exceed.
    allowed = cutoff * torch.where(slack < SMALL_SLACK, _ROUNDING, 1)
    interpolated = slack <= allowed.square() * inverse_diagonal
    return squares(left_out_with_care(outside, slack, duals, inverse_diagonal, ridge, interpolated))
