"""The entry point of `ddtorch` and `python train.py`."""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
from pathlib import Path
from types import FrameType

from ddtorch.cli import CONF, say
from ddtorch.cli.patching import replaced
from ddtorch.errors import InputError, RankError

_RESUME = "Finished rows are kept: the same command and out will resume."


def _terminate(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


def _run_with_hydra(arguments: list[str]) -> int:
    import hydra

    from ddtorch.cli import task
    from ddtorch.cli.arguments import for_hydra
    from ddtorch.cli.completion import completions
    from ddtorch.cli.mends import mended_hydra
    from ddtorch.cli.plot import as_plot_command, plot

    if (drawing := as_plot_command(arguments)) is not None:
        plot(drawing)
        return 0
    completing = bool({"-sc", "--shell-completion"} & set(arguments))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors instead of printing them
    task.failures.clear()
    line = [sys.argv[0], *(arguments if completing else for_hydra(arguments))]
    with replaced(sys, "argv", line), mended_hydra():
        hydra.main(str(CONF), "config", version_base="1.3")(task.task)()
    if completing and any(word.startswith("query=") for word in arguments):
        say("\n".join(completions(os.environ.get("COMP_LINE", ""))))
    return 1 if task.failures else 0


def run(arguments: list[str]) -> int:
    """Run a command line and return its exit status: 1 for failed rows, 2 for bad input."""
    if {"-h", "--help"} & set(arguments):
        from ddtorch.cli.help import help_text

        say(help_text())
        return 0

    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    from ddtorch.cli.arguments import explained

    try:
        return _run_with_hydra(arguments)
    except InputError as error:
        message, status = f"Error: {error}", 2
    except (HydraException, OmegaConfBaseException) as error:
        message, status = f"Error: {explained(error)}", 2
    except BrokenPipeError:  # from Hydra's own printing, as in `--info | head`
        return 141
    except (OSError, RankError) as error:
        message, status = f"Error: {error}\n{_RESUME}", 1
    except KeyboardInterrupt:
        message, status = f"Interrupted. {_RESUME}", 128 + signal.SIGINT
    print(message, file=sys.stderr)
    return status


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does; cp1252 has no λ
    signal.signal(signal.SIGTERM, _terminate)
    sys.path.append(str(Path.cwd()))  # for the user's own `_target_`
    gc.set_threshold(200_000)  # collections during the big imports cost a fifth of a short run
    try:
        status = run(sys.argv[1:])
    finally:
        say("", end="")  # flushes what Hydra printed
    gc.freeze()
    sys.exit(status)
