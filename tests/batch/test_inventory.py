import os
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from fgbr_cli.batch.inventory import scan_recordings
from fgbr_cli.settings.batch import (
    DETECTIONS_SUFFIX,
    EXPORT_SUFFIXES,
    MANIFEST_NAME,
    OVERLAY_SUFFIX,
    STORE_DIRECTORY_NAME,
)


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_everything_is_accounted_for(tmp_path):
    create_files(
        tmp_path, "a.mp4", "a.avi", "a.jpg", "x/y/b.dav", "x/odd.bin", "notes.txt", "._a.mp4"
    )
    create_files(
        tmp_path,
        "stills/1.jpg",
        "stills/2.jpg",
        f"out/{STORE_DIRECTORY_NAME}/lock",
        "out/a.overlay.mp4",
    )
    (tmp_path / "x" / "loop").symlink_to(tmp_path)
    (tmp_path / "gone.mp4").symlink_to(tmp_path / "nowhere")
    os.mkfifo(tmp_path / "pipe.mp4")
    inventory = scan_recordings(tmp_path)
    assert {each.name: each.is_known_video for each in inventory.inputs} == {
        **dict.fromkeys(("a.mp4", "a.avi", "x/y/b.dav", "stills"), True),
        "x/odd.bin": False,
    }
    assert set(inventory.failed) == {"gone.mp4", "pipe.mp4"}
    assert set(inventory.skipped) == {"a.jpg", "notes.txt"}


_NAMES = ("a", "A", "a.mp4", "A.MP4", "a.coco", "a.det", "a_Det_fgbr", "manifest", "n" * 250)
_DIRECTORIES = ("a.json", "a.mp4.json", "a.mp4.overlay.mp4", "manifest.jsonl", "b")


@given(st.sets(st.sampled_from(_NAMES)), st.sets(st.sampled_from(_DIRECTORIES)))
def test_no_two_outputs_share_a_name(files, directories):
    with tempfile.TemporaryDirectory() as root:
        create_files(Path(root), *files, *(f"{directory}/a.mp4" for directory in directories))
        names = [each.name for each in scan_recordings(Path(root)).inputs]
    assert len(names) == len(files) + len(directories)
    paths = [
        name + suffix
        for name in names
        for suffix in (DETECTIONS_SUFFIX, OVERLAY_SUFFIX, *EXPORT_SUFFIXES.values())
    ]
    paths += [MANIFEST_NAME, *(name.partition("/")[0] for name in names if "/" in name)]
    assert len({path.casefold() for path in paths}) == len(paths)
    assert all(len(Path(path).name) <= 255 for path in paths)
