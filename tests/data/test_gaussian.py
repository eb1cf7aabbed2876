import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits

import ddtorch
from ddtorch.data import MNIST, Digits, Gaussian, Wave, idx
from ddtorch.draws import Draws

ONE = Draws(0, (0,))


@given(
    st.integers(1, 9),
    st.integers(0, 600),
    st.integers(0, 99),
    st.sampled_from(["normal", "uniform", "rademacher"]),
)
def test_a_smaller_draw_is_a_corner_of_a_larger_one(rows, start, count, law):
    whole = Draws(3, (0, 1)).matrix("x", 9, 0, 700, law)
    part = Draws(3, (1,)).matrix("x", rows, start, start + count, law)
    assert torch.equal(part[0], whole[1, :rows, start : start + count])


def test_streams_differ_by_seed_trial_task_and_name():
    draws = [ONE, Draws(1, (0,)), Draws(0, (1,)), Draws(0, (0,), task=1)]
    firsts = [float(each.matrix(name, 1, 0, 1)) for each in draws for name in "ab"]
    assert len(set(firsts)) == 8


@pytest.mark.parametrize("kind", [Gaussian, Wave, Digits])
def test_fewer_samples_are_the_first_of_more(kind):
    few, many = (kind(n=n, label_noise=0.3).sample(ONE) for n in (10, 40))
    assert_allclose(few.inputs.whole(), many.inputs.whole()[:, :10], atol=1e-14)
    assert_allclose(few.targets, many.targets[:, :10], atol=1e-14)


def test_digits_are_scikit_learns_split_without_overlap():
    problem, digits = Digits(n=1297).sample(ONE), load_digits()
    rows = torch.cat([problem.inputs.whole()[0], problem.test[0][0]]).numpy() * 16
    labels = torch.cat([problem.targets[0], problem.test[1][0]]).argmax(1).numpy()
    ours, theirs = np.column_stack([rows, labels]), np.column_stack([digits.data, digits.target])
    assert sorted(map(tuple, ours)) == sorted(map(tuple, theirs))


def test_label_noise_redraws_its_share_of_training_labels_only():
    clean, noisy = (Digits(n=1200, label_noise=share).sample(ONE) for share in (0, 0.4))
    changed = (clean.targets != noisy.targets).any(2).double().mean()
    assert abs(changed - 0.36) < 4 * np.sqrt(0.36 * 0.64 / 1200)
    assert torch.equal(clean.test[1], noisy.test[1])


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        (
            {"covariance": "autoregressive", "rho": 0.6},
            0.6 ** abs(np.subtract.outer(range(4), range(4))),
        ),
        ({"covariance": "equicorrelated", "rho": 0.3, "entries": "uniform"}, 0.3 + 0.7 * np.eye(4)),
        ({"covariance": "equicorrelated", "rho": 1.0}, np.ones((4, 4))),
        ({"covariance": "power_law", "entries": "rademacher"}, np.diag([1, 1 / 2, 1 / 3, 1 / 4])),
        ({"covariance": [1, 0, 2, 0.5]}, np.diag([1, 0, 2, 0.5])),
        *(
            ({"covariance": "nonlinear", "latent": 3, "activation": a}, None)
            for a in ("relu", "abs", "tanh")
        ),
    ],
)
def test_inputs_have_the_stated_covariance(law, expected):
    problem = Gaussian(n=100_000, dim=4, **law).sample(ONE)
    inputs, stated = problem.inputs.whole()[0], problem.truth.root @ problem.truth.root.T
    products = inputs[:, :, None] * inputs[:, None]
    assert ((products.mean(0) - stated).abs() <= 4 * products.std(0) / 100_000**0.5 + 1e-12).all()
    if expected is not None:
        assert_allclose(stated, expected, atol=1e-12)


def test_signal_profiles():
    def missing(**profile):
        return Gaussian(n=10, dim=40, signal=5, **profile).sample(ONE).truth.missing_power[0]

    assert_allclose(missing(decay=2), 5 * (1 + np.arange(41) / 10) ** -2.0)
    assert_allclose(missing(band=[10, 20])[[0, 10, 20, 40]], [5, 5 - 0.5 / 3, 1 / 3, 0], atol=1e-12)
    assert_allclose(missing(coefficients=np.arange(40))[38], 38**2 + 39**2)


def test_coefficients_follow_their_prior_and_task_similarity():
    prior, trials = np.array([[2, 1], [1, 1.0]]), tuple(range(4000))
    data = Gaussian(n=1, dim=2, prior=prior, similarity=0.5)
    first, second = (
        data.sample(Draws(0, trials, task=t, tasks=2)).truth.coefficients for t in (0, 1)
    )
    for products, expected in ((first @ first.mT, prior), (first @ second.mT, prior / 2)):
        assert (
            (products.mean(0) - torch.tensor(expected)).abs() < 4 * products.std(0) / 4000**0.5
        ).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"covariance": [[1, 0.5], [0, 1]]}, "not symmetric"),
        ({"covariance": [[1, 2], [2, 1]]}, "not positive semi-definite"),
        ({"covariance": np.eye(3)}, r"shape \(3, 3\)"),
        ({"covariance": [1, -1]}, "negative variance"),
        ({"covariance": "no_such_file.npy"}, "autoregressive"),
        ({"prior": -1}, "at least 0"),
        ({"noise_var": -0.1}, "at least 0"),
        ({"decay": 1, "band": [0, 1]}, "Keep one"),
    ],
)
def test_bad_laws_are_refused(settings, message):
    with pytest.raises(ddtorch.InputError, match=message):
        ddtorch.Experiment(data=Gaussian(dim=2, **settings)).resolve()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A tiny image set on a loopback server."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    folder, checksums = tmp_path / "served", []
    folder.mkdir()
    for name in idx.NAMES:
        shape = (3, 2, 2) if "images" in name else (3,)
        content = (
            bytes([0, 0, 8, len(shape)])
            + np.array(shape, ">u4").tobytes()
            + bytes(range(np.prod(shape)))
        )
        (folder / f"{name}.gz").write_bytes(gzip.compress(content))
        checksums.append(hashlib.sha256(content).hexdigest())
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield idx.Source(f"http://127.0.0.1:{server.server_port}/", tuple(checksums)), folder
    server.shutdown()
    server.server_close()


def test_download_then_read_compressed_or_not(served, tmp_path):
    source, remote = served
    images, labels, *_ = idx.load(source, tmp_path / "set")
    assert images.tolist() == np.arange(12).reshape(3, 4).tolist()
    assert labels.tolist() == [0, 1, 2]
    plain = tmp_path / "plain"
    plain.mkdir()
    for name in idx.NAMES:
        (plain / name).write_bytes(gzip.decompress((tmp_path / "set" / f"{name}.gz").read_bytes()))
        (remote / f"{name}.gz").unlink()
    assert np.array_equal(idx.load(source, plain)[0], images)


@pytest.mark.parametrize("served_instead", [None, b"<html>", gzip.compress(b"other", mtime=0)])
def test_a_failed_download_keeps_nothing_and_says_what_to_do(served, tmp_path, served_instead):
    source, remote = served
    first = remote / f"{idx.NAMES[0]}.gz"
    first.write_bytes(served_instead) if served_instead else first.unlink()
    with pytest.raises(ddtorch.InputError, match=r"Put train-images.* in .*set"):
        idx.load(source, tmp_path / "set")
    assert not list((tmp_path / "set").iterdir())


def test_a_damaged_copy_is_named(served, tmp_path):
    (tmp_path / idx.NAMES[0]).write_bytes(b"damaged")
    with pytest.raises(ddtorch.InputError, match="wrong checksum"):
        idx.load(served[0], tmp_path)


def test_mnist_pairs_hold_their_own_digits(mnist):
    problem = MNIST(n=11_263, pairs=True).sample(Draws(0, (0,), task=2, tasks=5))
    assert problem.targets.sum(1).tolist() == [[5842, 5421]]
    assert problem.test[1].sum(1).tolist() == [[982, 892]]
