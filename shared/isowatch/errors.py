"""The error whose message is meant for the user."""


class InputError(ValueError):
    """The input cannot be used. The message names the cause in plain words."""
