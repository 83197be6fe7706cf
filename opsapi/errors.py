"""The errors that opsapi raises."""

from opsapi.text import printable, shortened

_LONGEST = 2000


def _one_line(text: str) -> str:
    """Give a line of a length that can be read, whatever it quotes from a file."""
    return shortened(printable(shortened(text, _LONGEST)), _LONGEST)


class OpsapiError(Exception):
    """The base of every error that opsapi raises."""

    def __str__(self) -> str:
        return _one_line(super().__str__())


class ArgumentError(OpsapiError, ValueError):
    """An argument has the right type, but a value or shape that cannot work."""


class ArgumentTypeError(OpsapiError, TypeError):
    """An argument has the wrong type, or an array the wrong data type."""


class DescriptorError(OpsapiError, ValueError):
    """A descriptor's parameters are invalid, or do not fit its tensors."""


class BackendError(OpsapiError, RuntimeError):
    """A backend cannot be used here, or cannot run what it was given."""


class TooLargeError(BackendError):
    """A backend declines a function for its size, and not for any part of it."""


class TraceError(OpsapiError, TypeError):
    """A function did something that cannot be compiled."""

    @classmethod
    def of(cls, error: TypeError, where: str) -> "TraceError":
        return cls(
            f"{error}. {where}, arrays take only the array API's functions and "
            "arguments, from opsapi.arrays.namespace(x), and not NumPy's"
        )


class TraceIndexError(OpsapiError, IndexError):
    """A traced function indexed outside an array."""


class ModelError(OpsapiError, ValueError):
    """A model file is damaged, or a model holds or does something that cannot run."""


class OutOfMemoryError(OpsapiError, MemoryError):
    """A model or a workload needs more memory than this process can get."""

    @classmethod
    def of(cls, name: str, error: MemoryError) -> "OutOfMemoryError":
        return cls(f"{name} is out of memory. {error}".rstrip())


class FileError(OpsapiError, OSError):
    """A file or a folder cannot be read or written."""

    def __str__(self) -> str:
        if self.filename is None:
            return super().__str__()
        return _one_line(f"{self.filename}: {self.strerror}")


class MissingFileError(FileError, FileNotFoundError):
    """There is no such file or folder."""
