"""Write the settings, columns and gallery pages; with --figures, redraw the gallery too.

It also puts the defaults of new keys on record, which keeps ids right if one is changed later.
"""

import argparse
from pathlib import Path

import yaml
from PIL import Image

from ddtorch import data, models, solvers
from ddtorch.cli.help import built_in, general_keys, keys
from ddtorch.cli.main import CONF, run
from ddtorch.experiment import Point
from ddtorch.ids import points
from ddtorch.scores.columns import ALWAYS, SCORES, SIZES, TEXT
from ddtorch.settings import Settings

DOCS = Path(__file__).parent
SECTIONS = (
    "Real data",
    "Neural networks",
    "Least-squares theory",
    "From theory to practice",
    "Model mismatch",
    "Distributed and continual learning",
)
EXTRA_FIGURES = {
    "legendre": "fits",
    "continual_mnist": "tasks",
    "two_layer": "epochs",
    "mnist1d": "epochs",
    "deep_double_descent": "epochs",
    "epoch_wise": "epochs",
    "effective_parameters": "effective",
}
OPENERS = ("belkin_rff", "two_layer", "isotropic", "legendre", "partition")  # first in a section
SLOW = ("deep_double_descent",)  # hours on a CPU, so it is drawn only by name
DEMO = ["-m", "model=rff", "solver=exact", "width=range(10,2001,10)", "trials=5"]

SETTINGS = """\
# Settings

<!-- Written by docs/generate.py from the settings classes. -->

Give a key as `key=value`. With `-m`, any key can be swept except `out`, `trials` and `plot.*`:

| sweep | values |
| --- | --- |
| `width=10,20,40` | these |
| `'width=range(20,401,20)'` | 20, 40, … 400 |
| `ridge=log:0.01:100:5` | five, evenly spaced in the logarithm; rounded if need be |
| `'data.n=${width}'` | follows another key, at each point |
| `width=auto` | about eighteen, from a hundredth of the threshold to ten times it |
| `ridge=auto` | 0, and seven from 0.0001 to 100; with `search=true`, any penalty |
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

COLUMNS = """\
# Columns

<!-- Written by docs/generate.py from ddtorch/scores/columns.py. -->

`results.csv` has one row for each point and trial. A squared error is the mean over samples, summed
over outputs. Classes are one-hot targets, and the predicted class is the largest output. In a task
sequence, scores are means over all the tasks. A cell is empty where its column does not apply, and
`inf` where its value is infinite.
"""

GALLERY = """\
# Gallery

<!-- Written by docs/generate.py from conf/experiment. -->

Each question has a recipe, which `ddtorch experiment=NAME` runs.
"""

READING = """\
A recipe writes its table and its figures, as PNG and PDF. Any key can be overridden. The sentence
in bold is what the recipe is expected to show, and a test checks it on a smaller run.
[Figures](figures.md) says how to read the marks and lines, and how to draw them for a paper.

`experiment=published/NAME` runs {published} at the published size.
[Reproduction](reproduction.md) compares figures and lists what does not reproduce.
"""


def table(entries):
    rows = [f"| `{key}` | `{default}` | {meaning} |" for key, (default, meaning) in entries.items()]
    return "\n".join(["| key | default | meaning |", "| --- | --- | --- |", *rows])


def settings_page():
    parts = [SETTINGS, "## General", table(general_keys())]
    for group in ("model", "data", "solver"):
        for name, kind in built_in(group).items():
            description = " ".join(kind.__doc__.partition(">>>")[0].split())
            parts += [
                f"## {group}={name}",
                description,
                *([table(keys(kind))] if keys(kind) else []),
            ]
    return "\n\n".join(part.strip() for part in parts) + "\n"


def columns_page():
    meanings = {
        "`, `".join(ALWAYS): "the point; any other key that differs between rows stands with them",
        "trial": "the repetition",
        **SIZES,
        **{name: score.meaning for name, score in SCORES.items()},
        **TEXT,
        "point": "an id of all the settings and the data. Every other setting that is not null "
        "follows it, so that the tables of separate runs can be joined with `pd.concat`",
    }
    rows = [f"| `{name}` | {meaning} |" for name, meaning in meanings.items()]
    return "\n".join([COLUMNS, "| column | meaning |", "| --- | --- |", *rows, ""])


def figures(name):
    extra = EXTRA_FIGURES.get(name)
    return {"curve": f"{name}.png"} | ({extra: f"{name}_{extra}.png"} if extra else {})


def recipes():
    """The `plot` keys of each recipe that asks a question, by name, with its `source` comment."""
    found = {}
    paths = (CONF / "experiment").glob("*.yaml")
    for path in sorted(paths, key=lambda path: (path.stem not in OPENERS, path.stem)):
        text = path.read_text(encoding="utf-8")
        plot = yaml.safe_load(text).get("plot", {})
        if "question" in plot:
            assert plot.get("section") in SECTIONS, f"{path.name} needs a section of {SECTIONS}"
            comments = [line[2:] for line in text.splitlines()[1:] if line.startswith("# ")]
            found[path.stem] = plot | {"source": " ".join(comments)}
    return found


def gallery_page():
    published = [f"`{path.stem}`" for path in sorted(CONF.glob("experiment/published/*.yaml"))]
    contents, body, found = ["| question | recipe |", "| --- | --- |"], [], recipes()
    for heading in SECTIONS:
        contents.append(f"| **{heading}** | |")
        body.append(f"## {heading}")
        for name, plot in found.items():
            if plot["section"] == heading:
                contents.append(f"| {plot['question']} | [`{name}`](#{name}) |")
                body += [f"### {name}", f"{plot['question']} Run `ddtorch experiment={name}`."]
                body.append(f"**{plot['claim']}** {plot['source']}")
                body += [
                    f"![{plot['question']}](figures/{file})" for file in figures(name).values()
                ]
    reading = READING.format(published=f"{', '.join(published[:-1])} or {published[-1]}")
    parts = [GALLERY, "\n".join(contents), reading, *body]
    return "\n\n".join(part.strip() for part in parts) + "\n"


def first_defaults():
    public = (getattr(group, name) for group in (models, data, solvers) for name in group.__all__)
    kinds = [kind for kind in public if isinstance(kind, type) and issubclass(kind, Settings)]
    firsts = {kind.owner(): kind.first_defaults() for kind in (Point, *kinds)}
    return {owner: own for owner, own in firsts.items() if own}


def draw(name):
    """Run a recipe, or the README's demo, and copy its figures. Finished rows are reused."""
    out = DOCS.parent / "outputs/gallery" / name
    assert run([*(DEMO if name == "demo" else [f"experiment={name}"]), f"out={out}"]) == 0
    for kind, file in figures(name).items():
        picture = Image.open(out / f"{kind}.png").convert("RGB")
        picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(
            DOCS / "figures" / file, optimize=True
        )


if __name__ == "__main__":
    names = ["demo", *recipes()]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", nargs="*", metavar="NAME", help="these, or the quick ones")
    chosen = parser.parse_args().figures
    if unknown := set(chosen or ()) - set(names):
        parser.error(f"there is no recipe {', '.join(sorted(unknown))}")
    points.remember(first_defaults())
    (DOCS / "settings.md").write_text(settings_page(), encoding="utf-8")
    (DOCS / "columns.md").write_text(columns_page(), encoding="utf-8")
    (DOCS / "gallery.md").write_text(gallery_page(), encoding="utf-8")
    for name in () if chosen is None else chosen or [n for n in names if n not in SLOW]:
        draw(name)
