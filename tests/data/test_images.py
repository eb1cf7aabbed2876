"""CIFAR-10 on a made-up archive, MNIST-1D against its package, and augmentation."""

import hashlib
import io
import random
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import ddtorch
from ddtorch.data import CIFAR10, MNIST1D, cifar
from ddtorch.data.augment import Augmentation
from ddtorch.draws import Draws

ONE = Draws(0, (0,))


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """Six files of four images on a loopback server. Image i has the label i % 10, and its
    pixel at (channel, line, column) is i + 50 channel + 2 line + column."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    path, checksums = tmp_path / "served" / cifar.ARCHIVE, []
    path.parent.mkdir()
    with tarfile.open(path, "w:gz") as packed:
        for number, name in enumerate(cifar.NAMES):
            content = b"".join(
                bytes([i % 10, *(i + 50 * c + 2 * y + x for c, y, x in np.ndindex(3, 32, 32))])
                for i in range(4 * number, 4 * number + 4)
            )
            member = tarfile.TarInfo(f"{cifar.UNPACKED}/{name}")
            member.size = len(content)
            packed.addfile(member, io.BytesIO(content))
            checksums.append(hashlib.sha256(content).hexdigest())
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=path.parent))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url, checksum = f"http://127.0.0.1:{server.server_port}/", hashlib.sha256(path.read_bytes())
    monkeypatch.setattr(CIFAR10, "source", cifar.Source(url, checksum.hexdigest(), (*checksums,)))
    yield path
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("kept", ["nowhere", "packed", "unpacked"])
def test_cifar10_is_downloaded_or_read_as_it_lies(archive, tmp_path, kept):
    folder = tmp_path / "cifar10"
    folder.mkdir()
    if kept == "packed":
        archive.rename(folder / archive.name)
    if kept == "unpacked":
        with tarfile.open(archive) as packed:
            packed.extractall(folder, filter="data")
        archive.unlink()
    problem = CIFAR10(n=20, n_test=4, root=tmp_path).sample(ONE)
    images = torch.cat([problem.inputs.whole()[0], problem.test[0][0]]).view(24, 3, 32, 32) * 255
    labels = torch.cat([problem.targets[0], problem.test[1][0]]).argmax(1)
    numbers = images[:, 0, 0, 0].round().long()
    assert sorted(numbers[:20]) == list(range(20)) and numbers[20:].tolist() == [20, 21, 22, 23]
    assert torch.equal(labels, numbers % 10)
    assert torch.allclose(images[:, 2, 5, 3], numbers + 113.0 * torch.ones(24).double())
    assert (folder / archive.name).exists() == (kept != "unpacked")


@pytest.mark.parametrize("kept", ["packed", "unpacked"])
def test_a_damaged_cifar10_is_refused_before_any_work(archive, tmp_path, cli, kept):
    folder = tmp_path / "cifar10"
    folder.mkdir()
    path = folder / archive.name
    if kept == "unpacked":
        with tarfile.open(archive) as packed:
            packed.extractall(folder, filter="data")
        path = folder / cifar.UNPACKED / "data_batch_3.bin"
    path.write_bytes(archive.read_bytes()[:-9])
    message = cli(f"data=cifar10 data.n=5 data.root={tmp_path} width=3", status=2)
    assert f"{path.name} has the wrong checksum" in message
    assert not list(cli.out.glob("parts/*"))


def test_a_wrong_download_of_cifar10_is_not_kept(archive, tmp_path):
    archive.write_bytes(b"<html>")
    with pytest.raises(ddtorch.InputError, match=r"checksum is wrong(.|\n)*Put cifar-10-binary"):
        CIFAR10(root=tmp_path).prepare()
    assert not list((tmp_path / "cifar10").iterdir())


def test_mnist1d_is_the_published_set_and_leaves_the_global_seeds_alone():
    from mnist1d.data import make_dataset

    published = make_dataset()
    random.seed(1)
    np.random.seed(1)
    larger = MNIST1D(n=4100, n_test=1100).sample(ONE)
    assert random.random() == random.Random(1).random()
    assert np.random.rand() == np.random.RandomState(1).rand()

    def rows(curves, labels):
        return sorted(map(tuple, np.column_stack([curves, labels])))

    curves, labels = larger.inputs.whole()[0], larger.targets[0].argmax(1)
    assert rows(curves[:4000], labels[:4000]) == rows(published["x"], published["y"])
    assert np.array_equal(larger.test[0][0, :1000], published["x_test"])
    assert len(torch.cat([curves, larger.test[0][0]]).unique(dim=0)) == 5200
    assert torch.equal(MNIST1D(n=30).sample(ONE).inputs.whole()[0], curves[:30])
    pair = MNIST1D(n=900, pairs=True).sample(replace(ONE, task=3, tasks=5))
    assert pair.targets.shape == (1, 900, 2) and pair.test[1].shape == (1, 200, 2)


@given(st.sampled_from([(3, 32, 32), (1, 8, 17), (2, 40)]), st.integers(0, 999), st.booleans())
def test_augmenting_is_padding_cutting_and_mirroring(shape, epoch, flat):
    images = np.random.default_rng(epoch).integers(1, 256, (3, *shape), dtype=np.uint8)
    augmentation, batch = Augmentation(shape), torch.tensor(images)
    moves = augmentation.moves(ONE, 3, epoch)[0]
    moved = augmentation.apply(batch.flatten(1) if flat else batch, moves)
    assert moved.dtype == torch.uint8 and moved.dim() == (2 if flat else batch.dim())
    for image, ours, (down, right, flip) in zip(images, moved, moves.tolist(), strict=True):
        image = image.reshape(shape[0], -1, shape[-1])
        padded = np.pad(image, ((0, 0), (9, 9), (9, 9)))
        window = padded[:, 9 - down :, 9 - right :][:, : image.shape[1], : image.shape[2]]
        assert np.array_equal(ours.flatten(), (window[..., ::-1] if flip else window).flatten())


def test_moves_are_uniform_and_depend_on_seed_trial_and_epoch_alone():
    augmentation = Augmentation((3, 32, 32))
    moves = augmentation.moves(Draws(0, (0, 1)), 5000, 7)
    kinds, counts = moves[0].unique(dim=0, return_counts=True)
    assert len(kinds) == 9 * 9 * 2 and kinds[0].tolist() == [-4, -4, 0]
    assert chisquare(counts).pvalue > 0.01
    assert torch.equal(augmentation.moves(Draws(0, (1,)), 50, 7)[0], moves[1, :50])
    assert not torch.equal(augmentation.moves(ONE, 5000, 8)[0], moves[0])
    assert not replace(augmentation, flip=False).moves(ONE, 99, 0)[..., 2].any()
    assert not replace(augmentation, crop=False).moves(ONE, 99, 0)[..., :2].any()
