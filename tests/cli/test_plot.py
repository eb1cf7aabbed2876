"""`ddtorch plot` draws finished runs again, and changes nothing else."""

import pytest

from ddtorch.cli.main import run
from ddtorch.sweeps.run import Sweep
from ddtorch.views import style


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("runs") / name for name in ("noise=0.1", "é (2)")]
    for noise, folder in enumerate(folders):
        line = ["-m", "solver=exact", "width=10,20,30", f"data.noise_var={noise}", f"out={folder}"]
        assert run(line) == 0
    return [str(folder) for folder in folders], folders[0]


@pytest.fixture
def drawn(monkeypatch):
    """The figures that are saved, by file name. Starting a sweep is an error."""
    figures = {}
    monkeypatch.delattr(Sweep, "run")
    monkeypatch.setattr(style, "save", lambda figure, path, *_: figures.update({path.name: figure}))
    return figures


@pytest.mark.parametrize("line", [["plot", "{}"], ["out={}"], ["-m", "hydra.sweep.dir={}"]])
def test_a_finished_run_is_drawn_again_and_its_records_stay(runs, drawn, line):
    _, folder = runs
    before = files(folder)
    words = [word.format(folder) for word in line]
    assert run([*words, "plot.y=weight_norm", "plot.title=a, ${b}$ (c)"]) == 0
    axes = drawn["curve.png"].axes[0]
    assert "weight norm" in axes.get_ylabel()
    assert "a, ${b}$ (c)" in (axes.get_title(), drawn["curve.png"].get_suptitle())
    assert files(folder) == before


def test_runs_are_drawn_together_into_a_named_file(runs, tmp_path, capsys):
    assert run(["plot", *runs[0], "plot.labels=[quiet,noisy]", f"out={tmp_path}/both.svg"]) == 0
    figure = (tmp_path / "both.svg").read_text()
    assert "quiet" in figure and "noisy" in figure
    assert capsys.readouterr().out == f"Wrote {tmp_path}/both.svg\n"


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["width=5"], "plot cannot change width"),
        (["plot.y=test_mse,weight_norm"], "plot.y=[a,b]"),
        (["plot.y=tset_mse"], "tset_mse"),
        (["plot.yy=test_mse"], "Did you mean plot.y"),
        (["nowhere"], "nowhere"),
    ],
)
def test_a_bad_plot_command_is_refused(runs, drawn, capsys, extra, message):
    assert run(["plot", runs[0][0], *extra]) == 2
    assert message in capsys.readouterr().err and not drawn
