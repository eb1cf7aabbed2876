"""The error that users see as one short message."""


class InputError(ValueError):
    """A setting, array or file cannot be used. The message names the cause and the mend."""
