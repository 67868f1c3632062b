import numpy as np
import pytest

from fgbr_cli.inference.openvino_engine import OpenVinoEngine
from fgbr_cli.inference.weights import Weights, get_weights_path


@pytest.mark.slow
def test_a_damaged_cache_is_replaced_and_an_intact_one_is_reused(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    weights = Weights.load(get_weights_path(None))
    shape = 1, weights.recipe.classifier_crop, weights.recipe.classifier_crop, 3
    crops = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    expected = OpenVinoEngine(weights, 1).run_classifying(crops)
    [path] = tmp_path.glob("fgbr/graphs/*")
    damaged = bytearray(path.read_bytes())
    damaged[50_000:60_000] = bytes(10_000)
    path.write_bytes(damaged)
    np.testing.assert_array_equal(OpenVinoEngine(weights, 1).run_classifying(crops), expected)
    assert path.read_bytes() != damaged
    inode = path.stat().st_ino
    np.testing.assert_array_equal(OpenVinoEngine(weights, 1).run_classifying(crops), expected)
    assert path.stat().st_ino == inode
