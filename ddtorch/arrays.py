"""The solvers on plain NumPy or torch arrays."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from ddtorch.errors import InputError
from ddtorch.lazy import pd, torch
from ddtorch.linalg.columns import Columns
from ddtorch.linalg.nodes import Damping, ExactNodes
from ddtorch.linalg.partition import block_sizes, checked_damping
from ddtorch.linalg.path import fit_all, fit_one
from ddtorch.linalg.system import System, squares
from ddtorch.settings import require

_SMALLEST = 1e-130  # singular values near the rank cut-off must still have a square


def _require_plain(name: str, values: Any) -> None:
    """Refuse the arrays that a conversion to float64 would misread or fail on obscurely."""
    rows = values if isinstance(values, list | tuple) else [values]
    require(
        not any(np.ma.is_masked(row) or isinstance(row, torch.masked.MaskedTensor) for row in rows),
        f"{name} is a masked array, and a fit needs every entry. "
        "Drop the rows with masked entries, or fill them in.",
    )
    strided = not isinstance(values, torch.Tensor) or values.layout == torch.strided
    sparse = sys.modules.get("scipy.sparse")  # slow to import, and loaded if `values` is from it
    require(strided, f"{name} is a sparse tensor. Give {name}.to_dense().")
    require(
        not (sparse and sparse.issparse(values)),
        f"{name} is a sparse matrix. Give {name}.toarray().",
    )
    require(
        not (isinstance(values, np.ndarray) and values.dtype.names),
        f"{name} is a structured array. Make its fields columns, with "
        "numpy.lib.recfunctions.structured_to_unstructured.",
    )


def as_matrix(name: str, values: Any, *, vector: bool = False, device: Any = None) -> torch.Tensor:
    """A finite float64 matrix. With `vector`, one dimension is read as one column."""
    _require_plain(name, values)
    if not isinstance(values, torch.Tensor):
        try:
            values = np.asarray(values)
            require(values.dtype.kind != "c", "they are complex")
            require(values.dtype.kind not in "mM", "they are dates or durations")
            values = np.require(
                values, np.float64, ["W"] if min(values.strides, default=0) >= 0 else ["W", "C"]
            )
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must hold real numbers: {error}.") from error
    require(not torch.as_tensor(values).is_complex(), f"{name} must hold real numbers.")
    matrix = torch.as_tensor(values, dtype=torch.float64, device=device).detach()
    shape = tuple(matrix.shape)
    if vector and matrix.ndim == 1:
        matrix = matrix[:, None]
    require(matrix.ndim == 2, f"{name} has shape {shape}; give it one row per sample.")
    require(matrix.numel(), f"{name} is empty: its shape is {shape}.")
    size = float(torch.linalg.vector_norm(matrix))
    if size < _SMALLEST and not vector:
        require(not matrix.any(), f"{name} holds numbers too small to square. Rescale it.")
    if not math.isfinite(size):
        bad = (~matrix.isfinite()).nonzero()
        require(len(bad), f"{name} holds numbers too large to square. Rescale it.")
        row, column = bad[0].tolist()
        raise InputError(f"{name} has {matrix[row, column]} at row {row}, column {column}.")
    return matrix


def _pair(
    A: Any, y: Any, suffix: str = "", device: Any = None
) -> tuple[torch.Tensor, torch.Tensor]:
    matrix = as_matrix(f"A{suffix}", A, device=device)
    targets = as_matrix(f"y{suffix}", y, vector=True, device=matrix.device)
    require(
        len(matrix) == len(targets),
        f"A{suffix} has {len(matrix)} rows but y{suffix} has {len(targets)}.",
    )
    return matrix[None], targets[None]


def _penalties(ridge: Any, like: torch.Tensor, *, many: bool = False) -> torch.Tensor:
    values = list(ridge) if many and np.ndim(ridge) == 1 else [ridge]
    require(values, "ridge is empty.")
    for value in values:
        valid = isinstance(value, Real) and 0 <= float(value) < math.inf
        require(valid, f"ridge={value} must be a finite number, at least 0.")
    return like.new_tensor(values)


def _like_inputs(weights: torch.Tensor, A: Any, y: Any) -> Any:
    weights = weights[:, 0] if np.ndim(y) == 1 else weights
    return weights if isinstance(A, torch.Tensor) else weights.cpu().numpy()


def solve(A: Any, y: Any, ridge: float = 0.0) -> Any:
    """The weights x that minimise ‖y − A x‖² + ridge · ‖x‖².

    At ridge = 0 there may be many, and the one of least norm is returned. Singular values of A
    under eps · max(samples, features) times the largest count as zero.

    `A` is (samples, features), and `y` is (samples,) or (samples, outputs); both may be NumPy or
    torch. The weights are (features,) or (features, outputs), in float64 and of A's array type.

    >>> solve([[1, 1]], [2])  # one equation in two unknowns
    array([1., 1.])
    >>> solve([[1, 1]], [2], ridge=2)
    array([0.5, 0.5])
    """
    matrix, targets = _pair(A, y)
    weights, _ = fit_one(System(Columns.of(matrix), targets), _penalties(ridge, matrix))
    return _like_inputs(weights[0], A, y)


def risk_curve(
    A: Any,
    y: Any,
    A_test: Any,
    y_test: Any,
    widths: Iterable[int] | None = None,
    ridge: float | Sequence[float] = 0.0,
    loo: bool = False,
) -> pd.DataFrame:
    """Errors of the fit on `A[:, :width]`, for each of `widths` (by default all) and `ridge`.

    Each fit is that of `solve`, but they share their factorisations. `A_test` and `y_test` are
    shaped as `A` and `y` are, with samples of their own. `ridge` is one penalty or a list.

    The table has a row for each penalty and width, with `width`, `ridge`, `train_mse`, `test_mse`,
    `weight_norm` and, with `loo`, the leave-one-out error `loo_mse`. An MSE is the mean over the
    samples of the squared error, summed over the outputs.

    With 20 samples, the test error peaks at 20 features:

    >>> rng = np.random.default_rng(0)
    >>> A = rng.standard_normal((500, 60))
    >>> y = A[:, 0] + rng.standard_normal(500)
    >>> curve = risk_curve(A[:20], y[:20], A[20:], y[20:], widths=[5, 20, 60])
    >>> int(curve.width[curve.test_mse.idxmax()])
    20
    """
    matrix, targets = _pair(A, y)
    test, test_targets = _pair(A_test, y_test, "_test", matrix.device)
    _, rows, count = matrix.shape
    require(test.shape[2] == count, f"A has {count} columns but A_test has {test.shape[2]}.")
    outputs = targets.shape[2], test_targets.shape[2]
    require(outputs[0] == outputs[1], f"y has {outputs[0]} columns but y_test has {outputs[1]}.")
    wanted = list(range(1, count + 1) if widths is None else widths)
    require(wanted, "widths is empty.")
    for width in wanted:
        valid = isinstance(width, Real) and 1 <= width <= count and width % 1 == 0
        require(valid, f"width {width} must be a whole number from 1 to A's {count} columns.")
    penalties = _penalties(ridge, matrix, many=True)
    grid = [int(width) for width in wanted] * len(penalties)
    ridges = penalties.repeat_interleave(len(wanted))

    test_columns = Columns.of(test)
    system = System(Columns.of(matrix), targets, loo, test=test_columns)
    table = matrix.new_empty(4, len(grid))
    for fits in fit_all(system, grid, ridges[None]):
        errors = fits.predict(test_columns).sub_(test_targets[:, :, None])
        index = list(fits.index)
        table[0, index] = fits.train_sse[0] / rows
        table[1, index] = squares(errors)[0] / test.shape[1]
        table[2, index] = fits.norm()[0]
        if fits.loo_sse is not None:
            table[3, index] = fits.loo_sse[0] / rows
    names = ["train_mse", "test_mse", "weight_norm", "loo_mse"][: 3 + bool(loo)]
    scores = dict(zip(names, table.cpu().numpy(), strict=False))
    return pd.DataFrame({"width": grid, "ridge": ridges.cpu().numpy(), **scores})


def solve_cocoa(
    A: Any,
    y: Any,
    partitions: int | Sequence[int],
    rounds: int,
    ridge: float = 0.0,
    x0: Any = None,
    *,
    aggregation: float | None = None,
    sigma: float | None = None,
) -> Any:
    """The weights after some rounds of CoCoA, in which each node owns a block A_k of the columns.

    In a round, all the nodes take the step x_k += φ(σ′A_kᵀA_k + λI)⁺(A_kᵀ(y − A x) − λx_k) at once.
    `partitions` is a number K of equal blocks, or their sizes. By default φ = `aggregation` is
    1/K, σ′ = `sigma` is φK, and the start `x0` is zero. Shapes are as in `solve`.

    Without a penalty it fits the data, but need not reach the weights of least norm:

    >>> solve_cocoa([[1, 2]], [4], partitions=2, rounds=1)
    array([2., 1.])
    >>> solve([[1, 2]], [4])
    array([0.8, 1.6])
    """
    matrix, targets = _pair(A, y)
    given = np.atleast_1d(np.asarray(partitions))
    whole = given.ndim == 1 and (given.dtype.kind in "iu" or not given.size)
    require(whole, f"partitions={partitions} must be a whole number or a list of them.")
    sizes = block_sizes(given.tolist() if np.ndim(partitions) else int(given[0]), matrix.shape[2])
    valid = isinstance(rounds, Integral) and rounds >= 0
    require(valid, f"rounds={rounds} must be a whole number, at least 0.")
    shape = (matrix.shape[2], targets.shape[2])
    start = matrix.new_zeros(shape)
    if x0 is not None:
        start = as_matrix("x0", x0, vector=True, device=matrix.device)
        require(start.shape == shape, f"x0 has shape {tuple(start.shape)}; it must be {shape}.")
    damping = checked_damping(len(sizes), aggregation, sigma)
    blocks, parts = matrix.split(list(sizes), 2), start[None].split(list(sizes), 1)
    values = torch.cat([matrix.new_tensor(damping), _penalties(ridge, matrix)])
    nodes = ExactNodes(blocks, parts, Damping(*values[:, None, None].expand(3, 1, len(sizes))))
    nodes.run(targets - matrix @ start, int(rounds))
    return _like_inputs(torch.cat(nodes.weights(), 1)[0], A, y)
