"""A saved model takes rows of the shape that it was trained on, or flat ones."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from ddtorch import InputError, load_model, sweep
from ddtorch.data import Arrays, Digits
from ddtorch.files import load_tensors, save_tensors
from ddtorch.models import CNN, RFF
from ddtorch.solvers import SGD, Exact


def forget_shape(out):
    saved = load_tensors(out / "model.pt")
    del saved["shape"]
    save_tensors(saved, out / "model.pt")


@pytest.mark.parametrize(
    ("model", "solver", "is_older"),
    [(RFF(), Exact(), False), (CNN(), SGD(epochs=1), False), (CNN(), SGD(epochs=1), True)],
)
def test_images_with_their_channels_last_are_refused(model, solver, is_older, tmp_path):
    x, y = np.random.default_rng(0).random((20, 3, 8, 8)), np.arange(20) % 2
    sweep(model=model, data=Arrays(x, y, x, y), solver=solver, width=2, out=tmp_path)
    if is_older:
        forget_shape(tmp_path)
    fitted, images = load_model(tmp_path), torch.as_tensor(x)
    assert_allclose(fitted.scores(x), fitted.scores(x.reshape(20, -1)))
    assert torch.equal(fitted.module(images), fitted.module(images.flatten(1)))
    for predict in (fitted.predict, fitted.module):
        with pytest.raises(InputError, match=r"\(8, 8, 3\).*trained on \(3, 8, 8\)"):
            predict(images.permute(0, 2, 3, 1))


@pytest.mark.parametrize("is_older", [False, True])
def test_a_lone_channel_may_stand_anywhere(is_older, tmp_path):
    sweep(model=RFF(), data=Digits(n=20), solver=Exact(), width=5, out=tmp_path)
    if is_older:
        forget_shape(tmp_path)
    fitted, x = load_model(tmp_path), np.random.default_rng(0).random((3, 64))
    for shape in [(8, 8), (1, 8, 8), (8, 8, 1)]:
        assert_allclose(fitted.scores(x.reshape(3, *shape).tolist()), fitted.scores(x))
    with pytest.raises(InputError, match=r"trained on \(1, 8, 8\)"):
        fitted.predict(x.reshape(3, 4, 16))
