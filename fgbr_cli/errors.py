"""The one exception that users are meant to see."""

import os


class FgbrError(Exception):
    """An error that the user can correct. Its text is one sentence, after the path if there is one.

    Args:
        message: The cause. It names no command-line option.
        path: The file or directory that the error is about.
        parameter: The name of the argument or setting that would correct the error. The command
            line adds the option of that name to the message.
    """

    def __init__(
        self,
        message: str,
        *,
        path: str | os.PathLike[str] | None = None,
        parameter: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message, self.path, self.parameter = message, path, parameter

    def __str__(self) -> str:
        return self.message if self.path is None else f"{self.path}: {self.message}"


def format_error(error: Exception) -> str:
    """Return the sentence to show for a `FgbrError` or an `OSError`."""
    if isinstance(error, OSError) and error.strerror:
        name = str(error.filename or "").removeprefix("file:")
        return f"{name}: {error.strerror}" if name else error.strerror
    return str(error)
