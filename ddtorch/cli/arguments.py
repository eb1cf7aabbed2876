"""Turning what people type into overrides that Hydra's grammar accepts."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import MissingConfigException, OverrideParseException
from omegaconf.errors import InterpolationKeyError

from ddtorch.cli.help import GROUPS_OF_CLASSES, LIGHTNING_GROUPS, built_in
from ddtorch.experiment import Experiment
from ddtorch.settings import schema
from ddtorch.sweeps.spacing import is_log_sweep, spelled_out

_CONFIG_GROUPS = (*GROUPS_OF_CLASSES, "experiment", *LIGHTNING_GROUPS)
_PATHS = ("out", "data.path", "data.test_path", "data.root")
_FOLDERS = ("hydra.run.dir", "hydra.sweep.dir")
_NAMES = (
    "data.target",
    "data.drop",
    "data.categories",
    "data.sheet",
    "data.gap_marks",
    "plot.ylabel",
    "plot.labels",
)
_PROSE = ("plot.title", "plot.claim", "plot.question", "plot.xlabel")


def _quoted(text: str) -> str:
    if text[:1] in "'\"" and text[-1:] == text[:1]:
        return text
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()


def _value(key: str, text: str, *, multirun: bool) -> str:
    """Paths and column names are taken literally, whatever characters they hold."""
    # Path.is_file raises on a name that is too long, as a list of numbers can be.
    is_file = "." in text and os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113
    if (
        text == "null"
        or not (is_file or key in (*_PATHS, *_NAMES, *_PROSE))
        or re.search("^\\[?['\"]", text)
    ):
        return text
    if key in _NAMES and text.startswith("[") and text.endswith("]"):
        return "[" + ",".join(_quoted(name.strip()) for name in text[1:-1].split(",") if name) + "]"
    if is_file or key in ("out", *_PROSE) or (key in _PATHS and not multirun):
        return _quoted(text)
    return ",".join(map(_quoted, text.split(",")))


def _spelled_out(key: str, text: str) -> str:
    """`log:…` as a list that Hydra can sweep."""
    group, _, name = key.partition(".")
    owners = built_in(group).values() if name else [Experiment]
    found = (schema(owner).get(name or key) for owner in owners)
    types = [kind for each in found if each for kind in each.types]
    return ",".join(map(str, spelled_out(key, [text], types)))


def _override(key: str, text: str, *, batching: bool) -> tuple[str, str]:
    """The key and the value as Hydra must be given them.

    The YAML files hold no defaults, so every setting is passed as ++key and checked afterwards
    against the settings classes. The batching sweeper spells out `log:…` itself, except deep in a
    mapping.
    """
    bare = key.lstrip("+")
    if bare in _CONFIG_GROUPS and not text.startswith("{"):
        # Hydra switches a group off with an empty list, and refuses null.
        return bare, re.sub(r"\bnull\b", "[]", text) if bare in LIGHTNING_GROUPS else text
    if re.match(r"~|hydra[./]|.*[/@]", bare):
        return key, text
    if is_log_sweep(text) and (not batching or bare.count(".") > 1):
        text = _spelled_out(bare, text)
    return f"++{bare}", text


def for_hydra(arguments: list[str]) -> list[str]:
    """A typed command line, with the overrides first: Hydra refuses a flag between two of them."""
    multirun = bool({"-m", "--multirun"} & set(arguments))
    sweepers = [word for word in arguments if word.startswith("hydra/sweeper=")]
    batching = sweepers in ([], ["hydra/sweeper=batching"])
    overrides, flags = [], []
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if argument.startswith("-") or not (equals or argument.startswith("~")):
            flags.append(argument)
            continue
        key, text = _override(key, text, batching=batching)
        if key.startswith("++") and not key.startswith("++hydra"):
            text = _value(key[2:], text, multirun=multirun)
        elif key in _FOLDERS and not re.search(r"\$\{|^['\"]", text):
            text = _quoted(text)
        overrides.append(f"{key}{equals}{text}")
    return overrides + flags


def for_sweeper(params: Mapping[str, Any], *, batching: bool) -> dict[str, Any]:
    """`hydra.sweeper.params`, in the form that typed overrides get."""
    adapted: dict[str, str] = {}
    for key, value in params.items():
        if isinstance(value, dict):  # as `hydra.sweeper.params.data.n=…` is read
            entries = {f"{key}.{name}": item for name, item in value.items()}
            adapted |= for_sweeper(entries, batching=batching)
            continue
        key, text = _override(key, "null" if value is None else str(value), batching=batching)
        adapted[key] = text
    return adapted


def explained(error: Exception) -> str:
    """One or two lines in place of Hydra's own message."""
    message = str(error).strip()
    if isinstance(error, OverrideParseException):
        typed = error.override.lstrip("+")
        key, equals, text = typed.partition("=")
        if not equals:
            return f"{typed} is not a setting. Write key=value, with no spaces."
        cause = next(
            (line for line in message.splitlines() if "Error while evaluating" in line), ""
        )
        return f"Cannot read {typed}. " + (
            cause or f"If it is text, quote it twice: \"{key}='{text}'\""
        )
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        return f"There is no {group}={name}. Choose from {', '.join(error.options)}."
    if isinstance(error, InterpolationKeyError) and (missing := re.search("'(.*?)'", message)):
        name = missing[1]
        return f"{error.full_key} refers to ${{{name}}}, which is not set. Give {name}=… too."
    if ambiguous := re.match(r"Ambiguous value for argument '\+*(.*?)=(.*)'", message):
        key, text = ambiguous.groups()
        return f"{key}={text} is a sweep: add -m. For one list, write {key}=[{text}]."
    if message.startswith("Sweep parameters"):
        return re.sub(r"\+\+", "", message.splitlines()[0]) + " Add -m."
    return " ".join(message.replace("++", "").splitlines()[:2])
