"""Defines the failures that a user can cause. Each message is a sentence with the cause and the remedy."""


class Error(Exception):
    """The base of every failure that is not a bug in Intarsia."""


class ModelError(Error):
    """The model is malformed, or needs something that Intarsia lacks."""


class ShapeError(ModelError):
    """An op's operands do not fit together."""


class OptionError(Error):
    """An option has a value that cannot be used."""


class RunError(Error):
    """A run failed, for example on a wrong input, an index out of range, or a lost device with no fallback."""


class LoadError(Error):
    """An artifact is damaged, or needs something that this machine or runtime lacks."""


class DeviceLostError(Error):
    """A driver raises this when its device is absent or dead."""
