import shutil

import pytest

from fgbr_cli.storage.scanning import scan_directory


@pytest.fixture
def root(tmp_path):
    for name in ("b/2", "b/1", "a/c/3", "4", ".hidden/5", "a/.6", "@eaDir/7"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def test_visible_files_are_listed_once_in_order(root):
    (root / "a/loop").symlink_to(root)
    (root / "z").symlink_to(root / "b")
    listings = [
        (str(each.path.relative_to(root)), each.file_names) for each in scan_directory(root)
    ]
    assert listings == [(".", ["4"]), ("a", []), ("a/c", ["3"]), ("b", ["1", "2"])]


def test_removing_a_directory_name_excludes_its_subtree(root):
    listings = scan_directory(root)
    next(listings).directory_names.remove("a")
    assert [listing.path.name for listing in listings] == ["b"]


def test_only_errors_in_subdirectories_go_to_the_handler(root):
    failed_paths = []
    listings = scan_directory(root, lambda path, error: failed_paths.append(path))
    next(listings)
    shutil.rmtree(root / "a")
    assert [listing.path.name for listing in listings] == ["b"]
    assert failed_paths == [root / "a"]
    with pytest.raises(FileNotFoundError):
        next(scan_directory(root / "a", lambda path, error: None))
