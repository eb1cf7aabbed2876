"""What people write today. Each returns the test MSE at each width."""

import numpy as np
import scipy.linalg
import torch
from himalaya.kernel_ridge import solve_kernel_ridge_eigenvalues
from himalaya.ridge import solve_ridge_svd
from sklearn.linear_model import Ridge


def mse(errors):
    return float((errors**2).sum() / len(errors))


def lstsq(A, y, penalty):
    assert not penalty
    return np.linalg.lstsq(A, y)[0]


def gelsy(A, y, penalty):
    """SciPy's pivoted QR: the fastest of its drivers that gives the minimum-norm solution."""
    assert not penalty
    cutoff = np.finfo(float).eps * max(A.shape)
    return scipy.linalg.lstsq(A, y, cutoff, check_finite=False, lapack_driver="gelsy")[0]


def ridge(A, y, penalty):
    model = Ridge(penalty, solver="cholesky", fit_intercept=False, copy_X=False)
    return model.fit(A, y).coef_.reshape(y.shape[1], -1).T


def himalaya(A, y, penalty):
    if len(A) > A.shape[1]:
        return solve_ridge_svd(A, y, penalty)
    return A.T @ solve_kernel_ridge_eigenvalues(A @ A.T, y, penalty)


def loop(solve):
    def method(A, y, T, t, widths, ridge=0.0):
        return {p: mse(T[:, :p] @ solve(A[:, :p], y, ridge) - t) for p in widths}

    return method


lstsq_loop, gelsy_loop, ridge_loop, himalaya_loop = map(loop, (lstsq, gelsy, ridge, himalaya))


def gram_loop(A, y, T, t, widths, ridge=0.0, scaled=False):
    """Hand-tuned torch: one Gram matrix, added to as columns arrive, and a Cholesky per width."""
    A, y, T, t = map(torch.as_tensor, (A, y, T, t))
    n, errors, filled = len(A), {}, 0
    tall = A[:, : max((p for p in widths if p < n), default=0)]
    primal, moment = tall.T @ tall, tall.T @ y
    dual = A.new_zeros(n, n) if max(widths) >= n else None
    for p in widths:
        if p >= n:
            dual.addmm_(A[:, filled:p], A[:, filled:p].T)
            filled = p
        gram = primal[:p, :p] if p < n else dual
        if ridge:
            gram = gram + ridge * (p if scaled else 1) * torch.eye(len(gram), dtype=A.dtype)
        lower = torch.linalg.cholesky_ex(gram).L
        half = torch.linalg.solve_triangular(lower, moment[:p] if p < n else y, upper=False)
        solved = torch.linalg.solve_triangular(lower.T, half, upper=True)
        errors[p] = mse(T[:, :p] @ (solved if p < n else A[:, :p].T @ solved) - t)
    return errors


def descend(module, optimizer, x, y, batches):
    size = len(y[batches[0]])  # a short last batch keeps the full one's weight per sample
    for rows in batches:
        optimizer.zero_grad()
        ((module(x[rows]) - y[rows]).square().sum() / size).backward()
        optimizer.step()


def cocoa(A, y, nodes, rounds, ridge=0.0):
    """The printed algorithm, but that each block's pseudoinverse is kept from round to round."""
    blocks = [np.ascontiguousarray(block) for block in np.array_split(A, nodes, axis=1)]
    parts, residual = [np.zeros((block.shape[1], y.shape[1])) for block in blocks], y.copy()

    def inverse(block):
        if ridge:
            return np.linalg.inv(block.T @ block + ridge * np.eye(block.shape[1]))
        return np.linalg.pinv(block)

    kept = [inverse(block) for block in blocks]
    for _ in range(rounds):
        message = 0
        for k, block in enumerate(blocks):
            right = block.T @ residual - ridge * parts[k] if ridge else residual
            change = kept[k] @ right / nodes
            parts[k] += change
            message = message + block @ change
        residual -= message
    return np.concatenate(parts)
