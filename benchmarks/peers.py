"""What people write today. Each returns the test MSE at each width."""

import numpy as np
import torch
from sklearn.linear_model import Ridge


def mse(errors):
    return float((errors**2).sum() / len(errors))


def lstsq_loop(A, y, T, t, widths, ridge=0.0):
    assert not ridge
    return {p: mse(T[:, :p] @ np.linalg.lstsq(A[:, :p], y)[0] - t) for p in widths}


def ridge_loop(A, y, T, t, widths, ridge=0.0):
    model = Ridge(ridge, solver="cholesky", fit_intercept=False)
    return {p: mse(model.fit(A[:, :p], y).predict(T[:, :p]).reshape(t.shape) - t) for p in widths}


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
    for rows in batches:
        optimizer.zero_grad()
        (module(x[rows]) - y[rows]).square().sum(1).mean().backward()
        optimizer.step()


def cocoa(A, y, nodes, rounds, ridge=0.0, cached=True):
    """The printed algorithm takes a pseudoinverse in each round; `cached` keeps them."""
    blocks = [np.ascontiguousarray(block) for block in np.array_split(A, nodes, axis=1)]
    parts, residual = [np.zeros((block.shape[1], y.shape[1])) for block in blocks], y.copy()

    def inverse(block):
        if ridge:
            return np.linalg.inv(block.T @ block + ridge * np.eye(block.shape[1]))
        return np.linalg.pinv(block)

    kept = [inverse(block) for block in blocks] if cached else None
    for _ in range(rounds):
        message = 0
        for k, block in enumerate(blocks):
            right = block.T @ residual - ridge * parts[k] if ridge else residual
            change = (kept[k] if cached else inverse(block)) @ right / nodes
            parts[k] += change
            message = message + block @ change
        residual -= message
    return np.concatenate(parts)
