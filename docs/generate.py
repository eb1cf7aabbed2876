"""Write settings.md and gallery.md from the code; with --figures, redraw the gallery too."""

import sys
from pathlib import Path

import yaml
from PIL import Image

from ddtorch.cli.help import built_in, keys
from ddtorch.cli.main import CONF, run
from ddtorch.experiment import Experiment
from ddtorch.plot_settings import Plot

DOCS = Path(__file__).parent
SECTIONS = {
    "Model mismatch": "legendre missing_features fake_features assumed_noise ridge_fake_features",
    "Distributed and continual learning": "partition partition_correlated partition_subgaussian "
    "partition_mnist cocoa_ridge forgetting total_samples best_nodes continual_mnist",
    "Real data": "belkin_rff belkin_relu two_layer weight_reuse forest boosting adaboost",
    "Least-squares theory": "isotropic signal_decay signal_band optimal_ridge optimal_ridge_decay "
    "nonlinear_features autoregressive loo_ridge",
    "From theory to practice": "mnist_prediction linearisation early_stopping epoch_wise",
}
EXTRA_FIGURES = {
    "legendre": "fits",
    "continual_mnist": "tasks",
    "two_layer": "epochs",
    "epoch_wise": "epochs",
}

SETTINGS = """\
# Settings

<!-- Written by docs/generate.py from the settings classes. -->

Give a key as `key=value`. With `-m`, any key can be swept except `out`, `trials` and `plot.*`:

| sweep | values |
| --- | --- |
| `width=10,20,40` | these |
| `'width=range(20,401,20)'` | 20, 40, … 400 |
| `ridge=log:0.01:100:5` | five, evenly spaced in the logarithm; rounded if need be |
| `width=auto` | about eighteen, from a hundredth of the threshold to ten times it |
| `model=rff,relu` | each class; a key then applies to those that have it |
| `'partitions=[6,30],[15,21]'` | two lists; one list in brackets is one value |

`model` defaults to `linear`. `data` defaults to `gaussian` for `linear`, `wave` for `legendre` and
otherwise `digits`. `solver` defaults to `sgd` for `mlp`, `grow` for trees and otherwise `gd`.
`width` defaults to all the inputs for `linear`, 30 for `legendre`, 100 for networks and `adaboost`,
and otherwise 1,000. On the command line, `out` defaults to a new folder under `outputs/`.

A matrix or vector is a list, a `.npy` file, a `.csv` file or a text file of numbers and spaces.

In Python the same keys are fields of `ddtorch.Experiment` and of the classes in `ddtorch.models`,
`ddtorch.data` and `ddtorch.solvers`: see [the Python interface](python.md).
"""

GALLERY = """\
# Gallery

<!-- Written by docs/generate.py from conf/experiment. -->

Each command writes its table and its figures, as PNG and PDF, in seconds to three minutes on two
cores. Any key can be overridden. A test checks each claim on a smaller run. Marks are measurements
and lines are theory; where there is no theory, lines join the marks.

`experiment=published/NAME` runs `belkin_rff`, `belkin_relu`, `forest` or `two_layer` at the
published size. [Reproduction](reproduction.md) compares figures and lists what does not reproduce.
"""


def table(entries):
    rows = [f"| `{key}` | `{default}` | {meaning} |" for key, (default, meaning) in entries.items()]
    return "\n".join(["| key | default | meaning |", "| --- | --- | --- |", *rows])


def settings_page():
    parts = [SETTINGS, "## General", table(keys(Experiment) | keys(Plot))]
    for group in ("model", "data", "solver"):
        for name, kind in built_in(CONF, group).items():
            description = " ".join(kind.__doc__.split())
            parts += [
                f"## {group}={name}",
                description,
                *([table(keys(kind))] if keys(kind) else []),
            ]
    return "\n\n".join(part.strip() for part in parts) + "\n"


def figures(name):
    extra = EXTRA_FIGURES.get(name)
    return {"curve": f"{name}.png"} | ({extra: f"{name}_{extra}.png"} if extra else {})


def gallery_page():
    parts = [GALLERY]
    for heading, names in SECTIONS.items():
        parts.append(f"## {heading}")
        for name in names.split():
            text = (CONF / "experiment" / f"{name}.yaml").read_text()
            plot = yaml.safe_load(text)["plot"]
            source = " ".join(line[2:] for line in text.splitlines()[1:] if line.startswith("# "))
            parts += [f"### `ddtorch experiment={name}`", f"**{plot['claim']}** {source}"]
            parts += [
                f"![{plot['title'].replace('|', ' ')}](figures/{file})"
                for file in figures(name).values()
            ]
    return "\n\n".join(part.strip() for part in parts) + "\n"


def draw(name, arguments, files):
    out = Path("outputs/gallery") / name
    assert run([*arguments, f"out={out}"]) == 0
    for kind, file in files.items():
        Image.open(out / f"{kind}.png").convert("RGB").quantize(128).save(
            DOCS / "figures" / file, optimize=True
        )


if __name__ == "__main__":
    (DOCS / "settings.md").write_text(settings_page())
    (DOCS / "gallery.md").write_text(gallery_page())
    if "--figures" in sys.argv:
        demo = ["-m", "model=rff", "solver=exact", "width=range(10,2001,10)", "trials=5"]
        draw("demo", demo, {"curve": "demo.png"})
        for name in " ".join(SECTIONS.values()).split():
            draw(name, [f"experiment={name}"], figures(name))
