"""Tab completion of the keys, which Hydra cannot see because the YAML files hold no defaults."""

from __future__ import annotations

from ddtorch.cli.help import GROUPS_OF_CLASSES, built_in, general_keys, keys


def completions(line: str) -> list[str]:
    """The keys that the last word of an unfinished command line could become."""
    *earlier, last = line.split(" ")
    if "=" in last or last.startswith("-"):
        return []
    chosen = dict(word.partition("=")[::2] for word in earlier)
    known = set(general_keys())
    for group in GROUPS_OF_CLASSES:
        for name, kind in built_in(group).items():
            if group not in chosen or name in chosen[group].split(","):
                known.update(keys(kind))
    return sorted(f"{key}=" for key in known if key.startswith(last))
