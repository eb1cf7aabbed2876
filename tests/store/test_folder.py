"""`out` is shared with the user and with other processes, and disks fail."""

import errno
import os
import resource
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
from custom import Cosines, deep_net
from numpy.testing import assert_allclose

import ddtorch
from ddtorch import Experiment, InputError, load_model, load_results, sweep
from ddtorch.data import Gaussian, Wave
from ddtorch.errors import DamagedFile
from ddtorch.files import atomic, load_tensors, remove_abandoned, save_tensors
from ddtorch.models import MLP
from ddtorch.solvers import GD, Exact
from ddtorch.store.part import Part
from ddtorch.store.results import Store
from ddtorch.sweeps import views
from ddtorch.views.curves import Curves
from ddtorch.views.summary import summarise

NAMES = ["results.csv", "summary.csv", "config.yaml", "model.pt", "heatmap.png", "curve.pdf"]


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(views, "write_views", lambda *arguments: None)


def exact(out, **settings):
    return sweep(solver=Exact(), out=out, **settings)


def everything(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_load_model_gives_the_last_single_run_even_if_a_sweep_had_its_row(tmp_path, no_figures):
    exact(tmp_path, width=50)
    rows = exact(tmp_path, width=[50, 300])
    assert load_model(tmp_path).settings["width"] == 50
    exact(tmp_path, width=300)
    model = load_model(tmp_path)
    assert model.settings["width"] == 300 and len(load_results(tmp_path)) == 2
    weights = model.predict(np.eye(model.inputs))
    assert_allclose(np.linalg.norm(weights), rows.weight_norm.iloc[1])
    exact(tmp_path, width=50)
    assert load_model(tmp_path).settings["width"] == 50


def test_a_users_model_gets_the_keys_that_it_was_trained_with(tmp_path, no_figures):
    inputs = np.linspace(-1, 1, 5)[:, None]
    exact(tmp_path, model=Cosines(stretch=2.0), data=Wave(), width=4)
    expected = load_model(tmp_path, Cosines(stretch=2.0)).predict(inputs)
    assert_allclose(load_model(tmp_path, Cosines()).predict(inputs), expected)
    with pytest.raises(InputError, match=r"model\.stretch=2"):
        load_model(tmp_path, Cosines(stretch=3.0))
    model = MLP(network={"_target_": deep_net, "dropout": 0.5}, output_scale=3.0)
    sweep(model=model, data=Wave(), solver=GD(epochs=2), width=3, out=tmp_path)
    assert load_model(tmp_path, MLP(network=deep_net)).model == model


def test_a_damaged_model_is_fitted_again(tmp_path, no_figures):
    exact(tmp_path, width=5)
    (saved,) = tmp_path.glob("models/*.pt")
    saved.write_bytes(saved.read_bytes()[:-100])
    exact(tmp_path, width=5)
    assert load_model(tmp_path).settings["width"] == 5


def test_a_failed_run_does_not_pass_off_an_earlier_model(cli, tmp_path, monkeypatch, no_figures):
    monkeypatch.setenv("FRAGILE", str(tmp_path))
    cli("solver._target_=custom.Fragile width=6")
    cli("solver._target_=custom.Fragile width=7", status=1)
    with pytest.raises(InputError, match="does not exist"):
        load_model(cli.out)
    assert len(list(cli.out.glob("models/*.pt"))) == 1


def test_a_trial_fitted_again_for_its_model_counts_once(tmp_path, no_figures):
    exact(tmp_path, width=[5, 6], tasks=2, trials=3)
    before = Store(tmp_path).tasks()
    exact(tmp_path, width=5, tasks=2, trials=3)
    pd.testing.assert_frame_equal(Store(tmp_path).tasks(), before)


@pytest.mark.parametrize("name", [*NAMES, "models", "parts/../tensorboard"])
def test_a_users_file_is_refused_before_any_work(cli, name):
    (cli.out / "parts").mkdir(parents=True)
    (cli.out / "parts/ch1.tex").write_text("mine")
    (cli.out / name).write_text("mine")
    before = everything(cli.out)
    assert name.rpartition("/")[2] in cli("solver=exact plot.pdf=true", status=2)
    assert everything(cli.out) == before


def test_a_users_files_beside_ours_are_left_alone(cli):
    names = "parts/ch1.tex", "models/best.pt", "checkpoints/last.pt", "curve.pdf", ".lock"
    for name in (*names, ".notes.partial", "tensorboard/curve/events.out.tfevents.1.host"):
        (cli.out / name).parent.mkdir(parents=True, exist_ok=True)
        (cli.out / name).write_text("mine")
    np.savez(cli.out / "parts/mesh.npz", vertices=np.ones(3))
    before = everything(cli.out)
    cli("solver=gd solver.epochs=2 width=3")
    cli("solver=gd solver.epochs=2 width=4")
    assert before.items() <= everything(cli.out).items() and len(load_results(cli.out)) == 2


def test_our_file_is_the_users_once_they_edit_it(tmp_path, no_figures):
    exact(tmp_path, width=5)
    with (tmp_path / "summary.csv").open("a") as file:
        file.write("my note\n")
    with pytest.raises(InputError, match=r"summary\.csv"):
        exact(tmp_path, width=6)
    (tmp_path / "summary.csv").rename(tmp_path / "annotated.csv")
    assert len(exact(tmp_path, width=6)) == 1


def test_a_file_that_appears_during_the_run_is_kept_and_so_are_the_rows(tmp_path, monkeypatch):
    add = Store.add
    monkeypatch.setattr(
        Store, "add", lambda *given: [add(*given), (tmp_path / "curve.png").write_text("mine")]
    )
    with pytest.raises(InputError, match=r"curve\.png"):
        exact(tmp_path, width=[5, 6])
    assert (tmp_path / "curve.png").read_text() == "mine" and len(load_results(tmp_path)) == 2


def damaged_copies(path, step):
    """The file with one byte changed, or cut short, at each `step`th position."""
    sound = path.read_bytes()
    for position in range(0, len(sound), step):
        for rest in (bytes([sound[position] ^ 0x55]) + sound[position + 1 :], b""):
            path.unlink()  # truncating a file makes some file systems wait for the disk
            path.write_bytes(sound[:position] + rest)
            yield


def test_damaged_tensors_are_never_read_as_other_numbers(tmp_path):
    path, content = tmp_path / "state.pt", {"weights": torch.arange(1.0, 9), "position": 7}
    save_tensors(content, path)
    for _ in damaged_copies(path, 3):
        try:
            read = load_tensors(path)
        except DamagedFile as error:
            assert "state.pt" in str(error)
        else:  # the byte was padding or a date
            assert torch.equal(read["weights"], content["weights"]) and read["position"] == 7


def test_damaged_parts_are_never_read_as_other_rows(tmp_path, no_figures):
    exact(tmp_path, width=[5, 6])
    (path,) = tmp_path.glob("parts/*.npz")
    sound = Part.load(path)
    for _ in damaged_copies(path, 11):
        try:
            read = Part.load(path)
        except DamagedFile as error:
            assert path.name in str(error)
        else:
            np.testing.assert_equal((read.points, read.tables), (sound.points, sound.tables))


def test_a_killed_writers_file_is_removed_and_a_live_ones_is_not(tmp_path, no_figures):
    program = (
        "import os, pathlib, sys; from ddtorch.files import atomic\n"
        "with atomic(pathlib.Path(sys.argv[1])) as path: path.touch(); os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "models/a.pt"])
    assert len(list(tmp_path.rglob("*.partial"))) == 1
    with atomic(tmp_path / "models/b.pt") as scratch:
        scratch.write_text("half")
        exact(tmp_path, width=[5, 6])
        assert list(tmp_path.rglob("*.partial")) == [scratch]


def test_a_writer_on_another_machine_gets_a_day(tmp_path):
    recent, idle = (tmp_path / f".{32 * digit}-00000000-999999999.partial" for digit in "ab")
    for path in (recent, idle):
        path.touch()
    os.utime(idle, (0, 0))
    remove_abandoned(tmp_path)
    assert list(tmp_path.iterdir()) == [recent]


@contextmanager
def files_of_at_most(size):
    """Longer writes fail, as they do on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_while_saving_the_model_is_no_failed_row(tmp_path, no_figures):
    settings = {"model": ddtorch.models.RFF(), "data__n": 20, "width": 2000}
    with files_of_at_most(200_000), pytest.raises(OSError) as raised:
        exact(tmp_path, **settings)
    assert raised.value.errno == errno.EFBIG
    assert not list(tmp_path.rglob("*.partial")) and not Store(tmp_path).parts
    assert exact(tmp_path, **settings).status.tolist() == ["ok"]


def test_rows_of_separate_runs_know_what_tells_them_apart(tmp_path, no_figures):
    outs, tables = [tmp_path / "quiet", tmp_path / "noisy"], []
    for out, noise in zip(outs, (0.1, 1.0), strict=True):
        experiment = Experiment(data=Gaussian(noise_var=noise), solver=Exact(), out=out)
        tables.append(sweep(experiment, width=[10, 50, 200]))
    for pair in (tables, map(load_results, outs), [pd.read_csv(o / "results.csv") for o in outs]):
        curves = Curves.of(summarise(pd.concat(pair)))
        assert curves.keys == ("data.noise_var",)
        assert [rows.width.tolist() for _, rows in curves] == [[10, 50, 200]] * 2
    columns = list(pd.read_csv(outs[0] / "results.csv"))
    assert columns.index("test_mse") < 13 < columns.index("point") < columns.index("data.noise_var")
