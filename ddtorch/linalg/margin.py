"""The maximum-margin separator of two classes, and whether there is one.

It is the shortest x with s_i(a_iᵀx + b) ≥ 1 for every sample, where the signs s_i are ±1 and the
intercept b is optional. Its margin is 1/‖x‖.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ddtorch.lazy import torch

_TOLERANCE = 1e-8  # on a margin of 1
_EXCHANGES = 40
_HEAVY = 1e4  # the constant column's length against a row's: the penalty on b is then 1e-8


class Separator(NamedTuple):
    weights: torch.Tensor  # (features,)
    offset: torch.Tensor  # b, a scalar
    duals: torch.Tensor  # (samples,), positive on the support vectors


def _by_exchange(
    signed: torch.Tensor,
    signs: torch.Tensor,
    intercept: bool,
    support: torch.Tensor,
    products: torch.Tensor | None,
) -> Separator | None:
    """Put the guessed support vectors on the margin, swap out those that pull the wrong way for
    those left inside it, and repeat. Usually a few rounds meet the optimality conditions.

    `signed` holds the rows s_i a_i, and `products` their inner products, if those are at hand.
    """
    room = signed.shape[1] + intercept
    for _ in range(_EXCHANGES):
        if not 0 < len(support) <= room:
            return None
        own = signs[support]
        if products is None:
            gram = signed[support] @ signed[support].T
        else:
            gram = products.index_select(0, support).index_select(1, support)
        if intercept:  # changes nothing where Σ s_i α_i = 0, and lets one more sample in
            gram.addr_(own, own, alpha=float(gram.diagonal().mean()))
        lower, failed = torch.linalg.cholesky_ex(gram)
        if failed:
            return None
        pulls, tilts = torch.cholesky_solve(torch.stack([own.abs(), own], 1), lower).T
        offset = intercept * (own @ pulls) / (own @ tilts)
        pulls = pulls - offset * tilts
        duals = torch.zeros_like(signs).index_put_((support,), pulls)
        weights = duals @ signed
        shortfall = 1 - signed @ weights - offset * signs
        if shortfall[support].abs().max() > _TOLERANCE:
            return None
        shortfall[support] = 0
        staying, inside = support[pulls > 0], int((shortfall > _TOLERANCE).sum())
        if len(staying) == len(support) and not inside:
            return Separator(weights, offset, duals)
        # A support that fills the room is ill-conditioned, so leave a third of the space free.
        entering = min(inside, (2 * (room - len(staying)) + 2) // 3)
        if len(staying) == len(support) and not entering:
            return None
        support = torch.cat([staying, shortfall.topk(entering).indices])
    return None


def _by_nonnegative_least_squares(
    signed: torch.Tensor, signs: torch.Tensor, intercept: bool
) -> Separator | None:
    """Lawson and Hanson's least-distance programme: slower, but it always ends. It finds the point
    of the signed rows' convex hull that is nearest the origin."""
    from scipy.optimize import nnls

    scale = signed.square().sum(1).mean().sqrt().clamp(min=1e-300)
    points = signed.T / scale
    if len(points) > len(signs):
        points = torch.linalg.qr(points, mode="r").R
    matrix = torch.cat([_HEAVY * intercept * signs[None], points, signs.abs()[None]])
    target = (torch.arange(len(matrix)) == len(matrix) - 1).double()
    shares = nnls(matrix.cpu().numpy(), target.numpy(), maxiter=100 * len(signs))[0]
    duals = signs.new_tensor(shares)
    # x is read off the support vectors' margins: the nearest point itself suffers cancellation.
    support = duals > 0
    rows, own = signed[support] / scale, signs[support]
    if not len(own):
        return None
    balance = own / len(own) * intercept
    inverse = torch.linalg.pinv(rows - own[:, None] * (balance @ rows))
    weights = inverse @ (1 - own * balance.sum()) / scale
    offset = balance @ (1 - signed[support] @ weights)
    if (signed @ weights + offset * signs).min() < 1 - 1e-4:
        return None
    return Separator(weights, offset, duals * weights.square().sum() / duals.sum())


def separators(
    matrix: torch.Tensor, signs: torch.Tensor, widths: Sequence[int], intercept: bool = False
) -> Iterator[tuple[int, Separator]]:
    """Each position in the ascending `widths` at which the leading columns of the (samples,
    features) `matrix` are separable, widest first, with its separator.

    Once a width is not separable, no narrower one is. Each starts from the support vectors of the
    one before.

    >>> points, signs = torch.tensor([[2.0], [4.0], [-1.0]]), torch.tensor([1.0, 1.0, -1.0])
    >>> [found.weights.tolist() for _, found in separators(points.double(), signs.double(), [1])]
    [[1.0]]
    >>> list(separators(points.double().abs(), signs.double(), [1]))
    []
    """
    if not widths:
        return
    centre = matrix[:, : widths[-1]].mean(0) * intercept
    whole = (matrix[:, : widths[-1]] - centre).mul_(signs[:, None])
    gram, summed = None, 0
    priority, wanted = -(whole @ whole.sum(0)), len(signs)
    for position, width in reversed(list(enumerate(widths))):
        signed = whole[:, :width]
        if 2 * width < len(signs):
            gram = None
        elif gram is None:
            gram, summed = signed @ signed.T, width
        else:
            gram.addmm_(whole[:, width:summed], whole[:, width:summed].T, alpha=-1)
            summed = width
        support = priority.topk(min(wanted, max(4 * width // 5, 1))).indices
        found = _by_exchange(signed, signs, intercept, support, gram)
        if not (found := found or _by_nonnegative_least_squares(signed, signs, intercept)):
            return
        priority, wanted = found.duals, int((found.duals > 0).sum())
        yield position, found._replace(offset=found.offset - centre[:width] @ found.weights)
