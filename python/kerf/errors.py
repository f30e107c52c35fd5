"""The library's statuses, as exceptions."""


class Error(Exception):
    """Anything that kerf refuses or fails at."""


class ArgumentError(Error, ValueError):
    """A value is wrong, malformed or past a limit: a setting, a schema, a conversation or a model's file."""


class ContextError(ArgumentError):
    """The prompt does not fit the context."""


class UnsupportedError(Error):
    """The input is well formed, but kerf does not implement it."""


class OutOfMemoryError(Error, MemoryError):
    """The model does not fit, or an allocation failed."""


class FileError(Error, OSError):
    """A file could not be read, written or downloaded."""


class BusyError(Error):
    """The queue is full."""


BY_STATUS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: OutOfMemoryError,
    3: FileError,
    4: ArgumentError,
    5: UnsupportedError,
    6: ArgumentError,
    7: FileError,
    10: ContextError,
    12: ArgumentError,
    13: BusyError,
}
