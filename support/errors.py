"""The failures that a user can cause. Each message is a sentence with the cause and the remedy."""


class Error(Exception):
    """Every failure that is not a bug in Intarsia."""


class ModelError(Error):
    """The model is malformed, or needs something that Intarsia lacks."""


class ShapeError(ModelError):
    """An op's operands do not fit together."""


class OptionError(Error):
    """An option has a value that cannot be used."""


class RunError(Error):
    """A run failed: a wrong input, an index out of range, a device without a fallback."""


class LoadError(Error):
    """An artifact is damaged, or needs something that this machine or runtime lacks."""


class DeviceLostError(Error):
    """Raised by a driver whose device is absent or dead."""
