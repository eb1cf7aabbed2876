"""Logistic regression and the maximum-margin separator, against scikit-learn and SciPy."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.svm import SVC

from ddtorch import Experiment, build, sweep
from ddtorch.data import Digits
from ddtorch.linalg import margin
from ddtorch.linalg.logistic import logistic_path
from ddtorch.models import Linear
from ddtorch.solvers import Exact


def labelled(seed, n, width, classes=2, spread=0):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((n, width))
    labels = (A[:, :classes] + rng.standard_normal((n, classes))).argmax(1)
    return (A + 0.5) * 10 ** rng.uniform(-spread, spread, width), labels


def fitted(A, labels, widths, ridges, intercept=False):
    targets = torch.eye(labels.max() + 1, dtype=torch.float64)[labels]
    fits = dict(logistic_path(torch.as_tensor(A), targets, widths, ridges, intercept))
    return [fits[j] for j in range(len(widths))]


def assert_close(ours, theirs, tolerance=1e-6):
    assert np.linalg.norm(np.asarray(ours) - theirs) <= tolerance * np.linalg.norm(theirs)


@pytest.mark.filterwarnings("ignore:.*[lL]ine [sS]earch")  # the peer has reached rounding
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("spread", [0, 1.5])
def test_fits_match_scikit_learn(classes, intercept, spread):
    A, labels = labelled(0, 60, 80, classes, spread)
    widths, ridges = [80, 3, 30, 30, 3, 1], [0.05, 1e-6 * (classes > 2), 1e-3, 10.0, 1.0, 1.0]
    fits = fitted(A, labels, widths, ridges, intercept)
    for fit, width, ridge in zip(fits, widths, ridges, strict=True):
        peer = LogisticRegression(
            C=0.5 / max(ridge, 1e-12), fit_intercept=intercept, solver="newton-cg", tol=1e-13
        ).fit(A[:, :width], labels)
        assert fit.converged and not fit.separates
        assert_close(np.c_[fit.weights, fit.offsets], np.c_[peer.coef_, peer.intercept_])


def test_a_vanishing_penalty_turns_towards_the_separator():
    A, labels = labelled(1, 40, 60)
    *penalised, limit = fitted(A, labels, [60] * 4, [1e-2, 1e-8, 1e-20, 0.0])
    assert limit.separates and all(fit.converged for fit in penalised)
    angles = [
        torch.cosine_similarity(fit.weights, limit.weights).acos().item() for fit in penalised
    ]
    assert angles == sorted(angles, reverse=True) and angles[-1] < angles[0] / 4


def test_a_fit_with_neither_a_minimiser_nor_a_separator_is_not_converged():
    A, labels = labelled(2, 60, 3)
    A[:, 2] = (np.arange(60) < 5) * labels  # this input is lit in one class only
    narrow, wide = fitted(A, labels, [2, 3], [0.0, 0.0])
    assert narrow.converged and not wide.converged


@pytest.mark.parametrize("exchanges", [40, 0])
@pytest.mark.parametrize("intercept", [False, True])
def test_the_separator_matches_a_hard_margin_svc(monkeypatch, exchanges, intercept):
    monkeypatch.setattr(margin, "_EXCHANGES", exchanges)
    A, labels = labelled(3, 50, 90)
    A[7], labels[7], widths = A[3], labels[3], [30, 50, 90]
    for fit, width in zip(fitted(A, labels, widths, [0.0] * 3, intercept), widths, strict=True):
        rows, classes = A[:, :width], labels
        if not intercept:  # the mirrored samples put the best hyperplane through the origin
            rows, classes = np.r_[rows, -rows], np.r_[labels, 1 - labels]
        peer = SVC(kernel="linear", C=1e8, tol=1e-10).fit(rows, classes)
        # libsvm caches its kernel in float32.
        assert_close(np.c_[fit.weights, fit.offsets], np.c_[peer.coef_, peer.intercept_], 1e-5)


@settings(max_examples=8)
@given(st.integers(0, 999), st.booleans(), st.sampled_from([0, 2]))
def test_separability_agrees_with_a_linear_programme(seed, intercept, spread):
    A, labels = labelled(seed, 30, 22, spread=spread)
    signs, widths = 2.0 * labels - 1, range(1, 23, 3)
    found = dict(margin.separators(torch.as_tensor(A), torch.as_tensor(signs), widths, intercept))
    for position, width in enumerate(widths):
        signed = signs[:, None] * np.c_[A[:, :width], np.full(30, intercept)]
        feasible = linprog(np.zeros(width + 1), -signed, -np.ones(30), bounds=(None, None)).success
        assert (position in found) == feasible
        if feasible:
            weights, offset, _ = found[position]
            assert_allclose((signed @ np.r_[weights, offset]).min(), 1, atol=1e-6)


def test_a_nearly_flat_loss_does_not_throw_the_fit_away():
    """In four of these trials some rows can be separated, so the loss has no minimiser."""
    data, model = Digits(pairs=True, n=100, label_noise=0.3), Linear(loss="cross_entropy")
    experiment = Experiment(model=model, data=data, solver=Exact(), width=14, trials=5)
    for trial, loss in enumerate(sweep(experiment).train_loss):
        module, batches = build(experiment, trial)
        x, y = next(iter(batches.train_dataloader()))
        A, labels = module.features(x).numpy(), y.numpy()
        peer = LogisticRegression(C=np.inf, fit_intercept=False, tol=1e-12, max_iter=10**4)
        assert_allclose(loss, log_loss(labels, peer.fit(A, labels).predict_proba(A)), atol=1e-4)


@pytest.mark.parametrize("present", [[0, 3], [0, 1, 3]])
def test_a_class_with_no_row_leaves_the_fit_of_the_others(present):
    A, labels = labelled(0, 30, 8, len(present))
    peer = LogisticRegression(C=0.5, solver="newton-cg", tol=1e-13)
    peer.C *= 2 if len(present) == 2 else 1  # it keeps one vector where a softmax keeps two halves
    expected = peer.fit(A, labels).predict_proba(A)
    alone, among = (
        fitted(A, np.take(present, labels), w, [1.0] * len(w), True)[-1] for w in ([8], [2, 8])
    )
    assert alone.converged
    assert_close(among.offsets, alone.offsets.numpy())
    chances = torch.softmax(torch.tensor(A) @ alone.weights.T + alone.offsets, 1)
    assert_allclose(chances[:, present], expected, atol=1e-6)
