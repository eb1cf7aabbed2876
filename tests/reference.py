"""Slow, literal NumPy versions of what the package does quickly."""

import numpy as np


def svd_solve(A, y, ridge=0.0):
    u, s, vt = np.linalg.svd(A, full_matrices=False)
    kept = s > np.finfo(float).eps * max(A.shape) * s[0]
    gain = np.zeros_like(s)
    gain[kept] = s[kept] / (s[kept] ** 2 + ridge)
    return (vt.T * gain) @ (u.T @ y)


def fit_predict(A, y, rows, ridge=0.0, intercept=False):
    if not intercept:
        return rows @ svd_solve(A, y, ridge)
    basis = np.linalg.svd(np.ones((len(A), 1)))[0][:, 1:]
    weights = svd_solve(basis.T @ (A - A.mean(0)), basis.T @ y, ridge)
    return (rows - A.mean(0)) @ weights + y.mean(0)


def mse(errors):
    return float(np.sum(errors**2) / len(errors))


def brute_force_loo(A, y, ridge=0.0, intercept=False):
    others = ~np.eye(len(A), dtype=bool)
    guesses = [fit_predict(A[m], y[m], A[i], ridge, intercept) for i, m in enumerate(others)]
    return mse(y - np.array(guesses))


def printed_cocoa(A, y, sizes, rounds, ridge=0.0, x0=None, phi=None, sigma=None):
    """Each node keeps v_k, an estimate of A x; the network averages them."""
    K = len(sizes)
    phi = 1 / K if phi is None else phi
    sigma = phi * K if sigma is None else sigma
    cuts = np.cumsum(sizes)[:-1]
    blocks = np.split(A, cuts, axis=1)
    x = np.split(np.zeros((A.shape[1], *y.shape[1:])) if x0 is None else x0.copy(), cuts)
    v = [K * block @ part for block, part in zip(blocks, x, strict=True)]
    for _ in range(rounds):
        shared = sum(v) / K
        for k, block in enumerate(blocks):
            local = sigma * block.T @ block + ridge * np.eye(block.shape[1])
            change = np.linalg.pinv(local, rcond=1e-12) @ (block.T @ (y - shared) - ridge * x[k])
            x[k] = x[k] + phi * change
            v[k] = shared + phi * K * block @ change
    return np.concatenate(x)


def within_standard_errors(samples, expected, count=4):
    samples = np.asarray(samples, dtype=float)
    return abs(samples.mean() - expected) <= count * samples.std(ddof=1) / np.sqrt(len(samples))
