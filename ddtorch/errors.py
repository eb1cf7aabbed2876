"""The errors that users see as one short message."""


class InputError(ValueError):
    """A setting, array or file cannot be used. The message names the cause and the mend.

    >>> import ddtorch
    >>> ddtorch.Experiment(width=0)
    Traceback (most recent call last):
    ddtorch.errors.InputError: width=0 must be at least 1.
    """


class DamagedFile(InputError):
    """A file that ddtorch wrote was cut short or altered since. The message names it."""


class RankError(RuntimeError):
    """One of the processes of a distributed run ended early."""
