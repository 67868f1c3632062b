import errno

import pytest

from fgbr_cli.errors import FgbrError
from fgbr_cli.storage.atomic import (
    PartialOutputInterrupt,
    check_output,
    write_atomically,
    write_output,
)


def test_an_exception_keeps_the_old_file_and_leaves_no_temporary_file(tmp_path):
    (target := tmp_path / "a.txt").write_text("old")
    with pytest.raises(ZeroDivisionError), write_atomically(target) as temporary_path:
        temporary_path.write_text("new")
        raise ZeroDivisionError
    assert list(tmp_path.iterdir()) == [target] and target.read_text() == "old"


def test_a_directory_is_replaced_as_a_whole(tmp_path):
    for name in ("1.png", "2.png"):
        with write_output(tmp_path / "masks", force=True) as temporary_path:
            temporary_path.mkdir()
            (temporary_path / name).touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["2.png", "masks"]


@pytest.mark.parametrize(
    "create_error",
    [
        lambda path: OSError(errno.ENOSPC, "No space left on device"),
        lambda path: OSError(errno.ENOSPC, "No space left on device", f"file:{path}"),
        lambda path: OSError(errno.ENOSPC, "No space left on device", path / "1.png"),
        lambda path: FgbrError("No space left on device", path=path / "1.png"),
    ],
)
def test_a_write_error_names_the_output_path(tmp_path, create_error):
    with pytest.raises((OSError, FgbrError)) as caught, write_atomically(tmp_path / "a") as path:
        raise create_error(path)
    assert str(tmp_path / "a") in str(caught.value) and "partial" not in str(caught.value)


def test_an_output_created_concurrently_is_not_replaced(tmp_path):
    target = tmp_path / "a.txt"
    with pytest.raises(FgbrError) as caught, write_output(target, force=False) as temporary_path:
        temporary_path.write_text("this process")
        target.write_text("another process")
    assert (caught.value.parameter, target.read_text()) == ("force", "another process")


def test_an_input_is_never_replaced_under_any_name(tmp_path):
    (source := tmp_path / "a.mp4").touch()
    (tmp_path / "soft.mp4").symlink_to(source)
    (tmp_path / "hard.mp4").hardlink_to(source)
    for name in ("a.mp4", "soft.mp4", "hard.mp4", "."):
        with pytest.raises(FgbrError, match="input"):
            check_output(tmp_path / name, force=True, inputs=[source])


def test_force_does_not_replace_a_directory_of_unrelated_files(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "thesis.tex").touch()
    with (
        pytest.raises(FgbrError, match="thesis"),
        write_output(tmp_path / "out", force=True) as path,
    ):
        path.mkdir()
        (path / "1.png").touch()
    assert (tmp_path / "out" / "thesis.tex").exists()


def test_a_partial_output_is_saved_without_replacing_anything(tmp_path):
    (target := tmp_path / "a.csv").write_text("complete")
    for text in ("first", "second"):
        with pytest.raises(PartialOutputInterrupt), write_output(target, force=True) as path:
            path.write_text(text)
            raise PartialOutputInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "a.csv": "complete",
        "a.incomplete.csv": "first",
        "a.incomplete2.csv": "second",
    }
