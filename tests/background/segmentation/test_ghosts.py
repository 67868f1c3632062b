import numpy as np
import pytest

from fgbr_cli.background.segmentation.bit_mask import BitMask
from fgbr_cli.background.segmentation.ghosts import find_ghosts
from fgbr_cli.settings.background import GhostSettings


@pytest.mark.slow  # compiles kernels
def test_a_stationary_object_is_not_replaced_with_the_larger_ghost_that_it_touches():
    x, u = np.full((2, 3, 120, 200), 128, np.uint8)
    u[0, 20:100, 20:100], x[0, 35:85, 100:150] = 40, 220
    mask = BitMask.from_image((x[0] != u[0]).view(np.uint8))
    ghost_mask = find_ghosts(mask, mask, x, u, None, GhostSettings()).to_image()
    assert ghost_mask[20:100, 20:70].all()  # beyond the local window around the object
    assert not ghost_mask[35:85, 125:150].any()
