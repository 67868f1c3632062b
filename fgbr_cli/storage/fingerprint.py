"""Content fingerprints, which identify a recording whatever its name or location."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_BLOCK_BYTES = 4096
_BLOCK_COUNT = 16  # sampled from each file
_IMAGE_COUNT = 8  # sampled from an image directory


def compute_recording_id(path: Path, image_paths: Sequence[Path] = ()) -> str:
    """Return 32 hexadecimal digits that are equal for a recording and its copies.

    The size and evenly spaced blocks are hashed, so the cost does not grow with the file.
    For an image directory, `image_paths` lists its frames in order; their names are ignored.
    """
    if not image_paths:
        return _hash_file(path)
    digest = hashlib.sha256(b"%d images" % len(image_paths))
    for index in _sample_evenly(len(image_paths) - 1, _IMAGE_COUNT):
        with suppress(OSError):  # an unreadable image is a gap in the recording, not an error
            digest.update(_hash_file(image_paths[index]).encode())
    return digest.hexdigest()[:32]


def hash_block_before(path: Path, offset: int) -> str:
    """Hash the block that ends at byte `offset`. Appending to the file does not change it."""
    with path.open("rb") as stream:
        start = stream.seek(max(offset - _BLOCK_BYTES, 0))
        return hashlib.sha256(stream.read(offset - start)).hexdigest()[:32]


def _hash_file(path: Path) -> str:
    size = path.stat().st_size
    digest = hashlib.sha256(b"%d bytes" % size)
    # Recorders preallocate files of one size and fill them from the start, so short recordings
    # differ only there: half of the samples are spaced geometrically.
    offsets = {
        *_sample_evenly(max(size - _BLOCK_BYTES, 0), _BLOCK_COUNT // 2),
        *(_BLOCK_BYTES << 2 * index for index in range(_BLOCK_COUNT // 2)),
    }
    with path.open("rb", buffering=0) as stream:
        for offset in sorted(offsets):
            stream.seek(offset)
            digest.update(stream.read(_BLOCK_BYTES))
    return digest.hexdigest()[:32]


def _sample_evenly(maximum: int, count: int) -> list[int]:
    """Return up to `count` distinct integers from 0 to `maximum`, both included."""
    return sorted({maximum * index // (count - 1) for index in range(count)})
