import shutil

import numpy as np
import pytest

from fgbr_cli.storage.fingerprint import compute_recording_id, hash_block_before


def write_random_bytes(path, byte_count, seed):
    path.write_bytes(np.random.default_rng(seed).bytes(byte_count))
    return path


@pytest.mark.parametrize("byte_count", [10, 5000, 300_000])
def test_only_copies_share_an_id(byte_count, tmp_path):
    first, second = (write_random_bytes(tmp_path / f"{n}.mp4", byte_count, n) for n in (1, 2))
    copy = shutil.copy(first, tmp_path / "copy.avi")
    assert compute_recording_id(first) == compute_recording_id(copy) != compute_recording_id(second)


def test_preallocated_files_with_equal_headers_differ(tmp_path):
    for seed in (1, 2):
        with (tmp_path / f"hiv0000{seed}.mp4").open("wb") as stream:
            stream.write(bytes(65536) + np.random.default_rng(seed).bytes(100_000))
            stream.truncate(256 * 2**20)
    assert len(set(map(compute_recording_id, tmp_path.iterdir()))) == 2


def test_an_image_directory_is_identified_by_its_frames(tmp_path):
    frames = [write_random_bytes(tmp_path / f"{n}.jpg", 100, n) for n in range(20)]
    copies = [shutil.copy(path, path.with_suffix(".jpeg")) for path in frames]
    ids = [compute_recording_id(tmp_path, paths) for paths in (frames, copies, frames[:-1])]
    assert ids[0] == ids[1] != ids[2]


def test_appending_keeps_the_hash_of_an_earlier_block(tmp_path):
    path = write_random_bytes(tmp_path / "a.ts", 10_000, 0)
    expected = hash_block_before(path, 10_000)
    path.write_bytes(path.read_bytes() + b"more")
    assert hash_block_before(path, 10_000) == expected != hash_block_before(path, 10_004)
