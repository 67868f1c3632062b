"""Atomic writes: a path holds either its previous content or the complete new content."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from fgbr_cli.errors import FgbrError

PARTIAL_PREFIX = ".fgbr-partial-"

PathLike = str | os.PathLike[str]


class PartialOutputInterrupt(KeyboardInterrupt):
    """Raise inside `write_output` to save a valid but incomplete output under another name."""

    saved_path: Path | None = None  # NAME.incomplete.SUFFIX


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path at which to create a file or directory, then move it to `path`.

    The temporary path has the same file name as `path`. After an exception, `path` is unchanged
    and no temporary file remains. Errors name `path`, never the temporary path.
    """
    target = Path(path).resolve()  # write through a symbolic link instead of replacing it
    try:
        temporary_directory = Path(tempfile.mkdtemp(prefix=PARTIAL_PREFIX, dir=target.parent))
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    temporary_path = temporary_directory / Path(os.path.abspath(path)).name  # noqa: PTH100
    try:
        with attribute_errors(temporary_path, path):
            yield temporary_path
            if not temporary_path.is_dir():
                replace_file(temporary_path, target)
                return
            if target.is_dir():  # a rename cannot replace a non-empty directory
                target.rename(temporary_directory / f"{temporary_path.name}.old")
            temporary_path.replace(target)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


@contextmanager
def write_output(
    path: PathLike, *, force: bool, inputs: Iterable[PathLike | None] = ()
) -> Iterator[Path]:
    """`write_atomically` for a user's output, with the checks of `check_output`."""
    check_output(path, force=force, inputs=inputs)
    target = Path(path).resolve()
    with write_atomically(path) as temporary_path:
        try:
            yield temporary_path
        except PartialOutputInterrupt as interrupt:
            interrupt.saved_path = temporary_path.replace(_find_incomplete_path(target))
            raise
        check_output(path, force=force)  # another process may have created it in the meantime
        if target.exists() and target.is_dir() != temporary_path.is_dir():
            raise FgbrError(f"is {'a' if target.is_dir() else 'not a'} directory", path=path)
        if target.is_dir():
            _check_same_file_types(Path(path), temporary_path)


def check_output(path: PathLike, *, force: bool, inputs: Iterable[PathLike | None] = ()) -> None:
    """Raise `FgbrError` if writing `path` would destroy data.

    Args:
        path: The output file or directory. Its parent directory must exist.
        force: Allow replacing an existing file or a non-empty directory.
        inputs: Paths that `path` must neither be nor contain, even with `force`.
    """
    target = Path(path)
    if not target.parent.is_dir():
        raise FgbrError(f"the directory {target.parent} does not exist", path=path)
    if not target.exists():
        return
    if not (target.is_file() or target.is_dir()):
        raise FgbrError("is a device or a pipe, not a file that can be replaced", path=path)
    for input_path in (Path(name).resolve() for name in inputs if name is not None):
        if input_path.exists() and any(map(target.samefile, (input_path, *input_path.parents))):
            raise FgbrError("is or contains an input, and inputs are never replaced", path=path)
    if not force and not (target.is_dir() and not any(target.iterdir())):
        raise FgbrError("already exists", path=path, parameter="force")


def replace_file(source: Path, target: Path) -> None:
    """Move the finished file `source` to `target`, on the same file system, durably."""
    flush_to_disk(source)
    source.replace(target)


def flush_to_disk(path: Path) -> None:
    """Call fsync. Without it, a power failure after a rename can leave an empty file."""
    with path.open("rb+") as stream:
        os.fsync(stream.fileno())


@contextmanager
def attribute_errors(temporary_path: Path, output_path: PathLike) -> Iterator[None]:
    """Make errors about `temporary_path`, or a file below it, name `output_path` instead.

    This includes an `OSError` without a file name, which is how a failed write is reported.
    """
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or str(temporary_path) in str(error.filename)):
            raise OSError(error.errno, error.strerror, os.fspath(output_path)) from error
        raise
    except FgbrError as error:
        if error.path is not None and Path(error.path).is_relative_to(temporary_path):
            raise FgbrError(error.message, path=output_path, parameter=error.parameter) from error
        raise


def _find_incomplete_path(path: Path) -> Path:
    names = (f"{path.stem}.incomplete{n if n > 1 else ''}{path.suffix}" for n in count(1))
    return next(candidate for candidate in map(path.with_name, names) if not candidate.exists())


def _check_same_file_types(old_directory: Path, new_directory: Path) -> None:
    """`force` replaces the output of an earlier run, not a directory named by mistake."""
    suffixes = {entry.suffix for entry in new_directory.iterdir()}
    for entry in old_directory.iterdir():
        if entry.suffix not in suffixes and not entry.name.startswith("."):
            raise FgbrError(
                f"contains unrelated files, such as {entry.name}; name a new directory",
                path=old_directory,
            )
