"""Turning what people type into overrides that Hydra's grammar accepts."""

from __future__ import annotations

import os
import re
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import MissingConfigException, OverrideParseException

from ddtorch.cli.help import built_in
from ddtorch.experiment import Experiment
from ddtorch.settings import schema
from ddtorch.sweeps.spacing import is_log_sweep, log_spaced

GROUP_KEYS = ("model", "data", "solver", "experiment")
_PATHS = ("out", "data.path", "data.test_path", "data.root")
_NAMES = ("data.target", "data.drop", "data.categories", "data.sheet")
_PROSE = ("plot.title", "plot.claim")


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


def _takes_fractions(key: str, conf: Path) -> bool:
    group, _, name = key.partition(".")
    owners = built_in(conf, group).values() if name else [Experiment]
    found = (schema(owner).get(name or key) for owner in owners)
    return any(float in each.types for each in found if each)


def for_hydra(arguments: list[str], conf: Path) -> list[str]:
    """Overrides first, since Hydra refuses a flag between two of them.

    The YAML files hold no defaults, so every key is passed as ++key and checked afterwards
    against the settings classes.
    """
    multirun = bool({"-m", "--multirun"} & set(arguments))
    stock_sweeper = any(argument.startswith("hydra/sweeper=") for argument in arguments)
    overrides, flags = [], []
    for argument in arguments:
        key, equals, text = argument.partition("=")
        bare = key.lstrip("+")
        if argument.startswith("-") or not (equals or argument.startswith("~")):
            flags.append(argument)
        elif bare in GROUP_KEYS:
            overrides.append(f"{bare}={text}")
        elif re.match(r"~|hydra[./]|.*[/@]", bare):
            overrides.append(argument)
        else:
            if stock_sweeper and is_log_sweep(text):
                text = ",".join(
                    map(str, log_spaced(bare, text, whole=not _takes_fractions(bare, conf)))
                )
            overrides.append(f"++{bare}={_value(bare, text, multirun=multirun)}")
    return overrides + flags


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
    if ambiguous := re.match(r"Ambiguous value for argument '\+*(.*?)=(.*)'", message):
        key, text = ambiguous.groups()
        return f"{key}={text} is a sweep: add -m. For one list, write {key}=[{text}]."
    if message.startswith("Sweep parameters"):
        return re.sub(r"\+\+", "", message.splitlines()[0]) + " Add -m."
    return " ".join(message.replace("++", "").splitlines()[:2])
