"""A point's id: a hash of its settings that stays the same when ddtorch gains a key.

A key is added with a default that does what ddtorch did without it. So the id leaves a key out
while it has its *first default*, the one that it was added with, and rows stored before the key
existed keep their ids. If the default changes later, the new one is no longer the first, and is
hashed like any other value. `first_defaults.json` remembers them, and `docs/generate.py` adds
new keys to it.

The keys of format 1 are hashed whatever their values, as they were then. A default that
hides behind `null` is not in the settings, so changing one needs an entry in `corrections.py`.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ddtorch.ids.corrections import changed_fits

RECORD = Path(__file__).with_name("first_defaults.json")


def digest(value: Any) -> str:
    """Sixteen hex digits that name a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@cache
def record() -> dict[str, dict[str, dict[str, Any]]]:
    """Under "format_1" and "later": each owner of keys, such as "model=mlp", with its defaults."""
    content: dict[str, Any] = json.loads(RECORD.read_text(encoding="utf-8"))
    return content


def first_defaults(owners: Sequence[str], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that an id may leave out, each with the value at which it does.

    `owners` names a settings class and then its bases, and `defaults` has its dotted keys with
    today's defaults. A key that is not on record yet is new, so today's default is its first.
    """
    firsts = {}
    for key, default in defaults.items():
        for owner in owners:
            if key in record()["format_1"].get(owner, ()):
                break
            if key in record()["later"].get(owner, ()):
                firsts[key] = record()["later"][owner][key]
                break
        else:
            firsts[key] = default
    return firsts


def remember(firsts: Mapping[str, Mapping[str, Any]]) -> None:
    """Put each owner's `first_defaults` on record. What is there already stays."""
    later = record()["later"]
    for owner, own in firsts.items():
        later[owner] = {**own, **later.get(owner, {})}
    RECORD.write_text(json.dumps(record(), indent=1, sort_keys=True) + "\n", encoding="utf-8")


def _hashed(settings: Mapping[str, Any], firsts: Mapping[str, Any], corrected: list[str]) -> str:
    kept = {**settings, "corrections": corrected} if corrected else dict(settings)
    for key, first in firsts.items():
        if key in kept and kept[key] == first:
            del kept[key]
    return digest(kept)


def point_id(settings: Mapping[str, Any], firsts: Mapping[str, Any]) -> str:
    """The id of the point with these dotted keys, given its `first_defaults`.

    >>> point_id({"width": 5, "new": 1}, {"new": 1}) == point_id({"width": 5}, {})
    True
    """
    return _hashed(settings, firsts, changed_fits(settings))


def earlier_ids(settings: Mapping[str, Any], firsts: Mapping[str, Any]) -> list[str]:
    """The ids that the same point had before each correction of its fit."""
    corrected = changed_fits(settings)
    return [_hashed(settings, firsts, corrected[:count]) for count in range(len(corrected))]
