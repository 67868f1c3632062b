from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fgbr_cli.detection.anchors import generate_anchors
from fgbr_cli.errors import FgbrError
from fgbr_cli.geometry.transforms import extract_crops
from fgbr_cli.models.fgbr_net import FgbrNet
from fgbr_cli.models.gating import FeatureGate
from fgbr_cli.models.non_local import PairwiseNonLocal
from fgbr_cli.models.refining import extract_crops as extract_tensor_crops
from fgbr_cli.settings.training import RECIPES, Recipe


def create_block_and_features():
    torch.manual_seed(0)
    block = PairwiseNonLocal(8)
    torch.nn.init.normal_(block.out.weight)
    return block, torch.randn(2, 8, 6, 7), torch.randn(2, 8, 6, 7)


@given(st.integers(-6, 6), st.integers(-7, 7))
def test_non_local_output_is_invariant_to_background_shifts(rows, columns):
    block, frame, background = create_block_and_features()
    shifted = background.roll((rows, columns), (2, 3))
    torch.testing.assert_close(block(frame, shifted), block(frame, background))


def test_non_local_output_depends_on_the_background():
    block, frame, background = create_block_and_features()
    assert (block(frame, background) - block(frame, background + 1)).abs().mean() > 0.1


def test_new_blocks_are_identities():
    _, frame, background = create_block_and_features()
    assert torch.equal(PairwiseNonLocal(8)(frame, background), frame)
    masks = FeatureGate((8, 8, 8), is_light=False)(torch.rand(2, 3, 64, 64))
    assert all((mask == 1).all() for mask in masks)


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_each_anchor_and_each_crop_has_an_output(name):
    recipe = RECIPES[name]
    net, image = FgbrNet(recipe).eval(), torch.zeros(1, 3, 96, 160)
    crops = torch.zeros(2, 3, recipe.crop, recipe.crop)
    with torch.no_grad():
        first, second = net.gating(image, image), net.refining(crops, crops)
    anchor_count = len(generate_anchors((160, 96), recipe))
    assert [output.shape for output in first] == [(1, anchor_count, 6), (1, anchor_count, 4)]
    assert [output.shape for output in second] == [(2, 6), (2, 4)]


def test_torch_and_opencv_extract_the_same_crops():
    torch.manual_seed(0)
    coarse = torch.rand(1, 3, 9, 12) * 255
    image = torch.nn.functional.interpolate(coarse, (90, 120), mode="bilinear").round()
    windows = torch.tensor([[0.1, 0.2, 0.5, 0.4], [-0.2, 0.7, 0.3, 1.2]])
    pixels = image[0].permute(1, 2, 0).byte().contiguous().numpy()
    expected = torch.tensor(extract_crops(pixels, windows.numpy(), 32)).permute(0, 3, 1, 2)
    assert (extract_tensor_crops(image, windows[None], 32) - expected).abs().mean() < 0.5


@pytest.mark.parametrize("backbone", ["lcnet_035", "mobilenetv3_small_050", "resnet10t"])
def test_other_backbones_give_a_row_for_each_anchor(backbone):
    recipe = replace(Recipe(), backbone=backbone)
    image = torch.zeros(1, 3, 64, 96)
    logits, _ = FgbrNet(recipe).eval().gating(image, image)
    assert logits.shape[1] == len(generate_anchors((96, 64), recipe))


def test_a_recipe_cannot_name_a_download():
    with pytest.raises(FgbrError, match="no such model"):
        FgbrNet(replace(Recipe(), backbone="hf-hub:someone/model"))


def test_a_dead_channel_is_zeroed_on_loading():
    arrays = FgbrNet(Recipe()).export_arrays()
    arrays["gating.laterals.0.1.running_var"][0] = 0
    net = FgbrNet(Recipe()).load_arrays(arrays).eval()
    normalized = net.gating.laterals[0][1](torch.ones(1, 64, 1, 1)).flatten()
    assert normalized[:2].tolist() == pytest.approx([0, 1], abs=1e-3)
