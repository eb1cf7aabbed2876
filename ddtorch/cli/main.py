"""The entry point of `ddtorch` and `python train.py`."""

from __future__ import annotations

import gc
import os
import signal
import sys
from pathlib import Path
from types import FrameType
from typing import Any

from ddtorch.errors import InputError, RankError

_PACKAGE = Path(__file__).parent.parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


class _PastHydra(BaseException):
    """Carries an error out of a job; for an ordinary one, Hydra would print every override."""


def _terminate(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


def run(arguments: list[str]) -> int:
    """Run a command line and return its exit status."""
    if {"-h", "--help"} & set(arguments):
        from ddtorch.cli.help import help_text

        print(help_text(CONF))
        return 0

    import hydra
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    from ddtorch.cli import jobs
    from ddtorch.cli.arguments import explained, for_hydra

    def task(config: Any) -> None:
        try:
            jobs.run([config], {})
        except (InputError, OSError, RankError) as error:
            raise _PastHydra(error) from None

    saved = sys.argv
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors instead of printing them
    jobs.failures.clear()
    try:
        sys.argv = [saved[0], *for_hydra(arguments, CONF)]
        try:
            hydra.main(str(CONF), "config", version_base="1.3")(task)()
        except _PastHydra as carrier:
            raise carrier.args[0] from None
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except (HydraException, OmegaConfBaseException) as error:
        print(f"Error: {explained(error)}", file=sys.stderr)
        return 2
    except (OSError, RankError) as error:
        print(
            f"Error: {error}\nFinished rows are kept: the same command and out will resume.",
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt:
        print(
            "Interrupted. Finished rows are kept: the same command and out will resume.",
            file=sys.stderr,
        )
        return 128 + signal.SIGINT
    finally:
        sys.argv = saved
    return 1 if jobs.failures else 0


def main() -> None:
    signal.signal(signal.SIGTERM, _terminate)
    sys.path.append(str(Path.cwd()))  # for the user's own `_target_`
    gc.set_threshold(200_000)  # collections during the big imports cost a fifth of a short run
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
