"""The user's cache directory, for results that can be recomputed."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np

from fgbr_cli.storage.atomic import write_atomically
from fgbr_cli.structures import Array


def get_cache_directory(name: str) -> Path:
    """Return `$XDG_CACHE_HOME/fgbr/<name>`, creating it if necessary."""
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fgbr", name)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def compute_cache_key(*parts: object) -> str:
    """Hash `parts` to 24 hexadecimal digits.

    A `Path` contributes the content of the file, or of the files directly in the directory, so
    copies have the same key. Any other value contributes its `repr`.
    """
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            for path in sorted(part.iterdir()) if part.is_dir() else [part]:
                if path.is_file():
                    with path.open("rb") as stream:
                        digest.update(hashlib.file_digest(stream, "sha256").digest())
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()[:24]


def save_array(path: Path, array: Array) -> None:
    with write_atomically(path) as temporary_path:
        np.save(temporary_path, array)


def save_json(path: Path, value: object) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(value))
