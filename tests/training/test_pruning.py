import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

from fgbr_cli.errors import FgbrError
from fgbr_cli.models.gating import GatingNet
from fgbr_cli.models.hidden_layers import list_hidden_layers
from fgbr_cli.models.layers import PIXEL_SCALE
from fgbr_cli.settings.training import Recipe
from fgbr_cli.training.augmentation import add_poles
from fgbr_cli.training.distillation import TeacherOutputs
from fgbr_cli.training.frozen_norm import (
    equalize_filter_norms,
    fold_batch_norms,
    refresh_statistics,
)
from fgbr_cli.training.mosaic import Targets
from fgbr_cli.training.pruning import prune_network
from fgbr_cli.training.recovery import compute_label_mask, compute_teacher_mask

RECIPE = Recipe(backbone="test_resnet", widths=(8, 8, 8))


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return tuple(255 * torch.rand(2, 4, 3, 128, 128))


@pytest.fixture
def net(batch):
    """A first stage with no zero layer, and with the batch norm statistics of `batch`."""
    net = GatingNet(RECIPE)
    for parameter in net.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    net.train()(*batch)
    return net.eval()


def compute_relative_error(net, reference, batch):
    with torch.no_grad():
        actual, expected = (torch.cat(each(*batch), -1) for each in (net, reference))
    return ((actual - expected).norm() / (expected - expected.mean((0, 1))).norm()).item()


def prune_copy(net, batch, **changes):
    """Return a new network of the changed recipe, with the pruned tensors of `net`."""
    recipe, pruned = replace(RECIPE, **changes), copy.deepcopy(net)
    prune_network(pruned, recipe, [batch])
    result = GatingNet(recipe).eval()
    result.load_state_dict(pruned.state_dict())
    return result


def test_pruning_removes_duplicate_channels_without_changing_the_outputs(net, batch):
    for layer in list_hidden_layers(net):
        for module in layer.producers:
            for value in module.state_dict().values():
                if value.ndim:
                    value[1::2] = value[::2]
    pruned = prune_copy(net, batch, hidden_widths=(4,) * 6)
    assert compute_relative_error(pruned, net, batch) < 0.02


@pytest.mark.slow
def test_the_factorization_error_falls_to_zero_at_full_rank(net, batch):
    errors = [
        compute_relative_error(prune_copy(net, batch, ranks=(rank,) * 6), net, batch)
        for rank in (4, 12, 24)
    ]
    assert errors[0] > errors[1] > 0.01 > errors[2]


def test_the_light_gate_approximates_the_original_on_smooth_foregrounds(net, batch):
    smooth = nn.functional.interpolate(batch[1][..., :3, :3], (128, 128), mode="bilinear")
    pruned = prune_copy(net, (batch[0], smooth), light_gate=True)
    with torch.no_grad():
        actual, expected = (each.gate.stem(smooth * PIXEL_SCALE) for each in (pruned, net))
    # A linear fit to two nonlinear layers explains most of their variance, not all.
    assert (actual - expected).square().mean() < 0.5 * expected.var((0, 2, 3)).mean()


def test_folding_and_equalizing_preserve_the_outputs(net, batch):
    folded = copy.deepcopy(net).train()
    equalize_filter_norms(folded)
    fold_batch_norms(folded)
    assert compute_relative_error(folded, net, batch) < 1e-3


def test_refreshed_statistics_preserve_the_outputs_in_training_mode_too(net, batch):
    batch, refreshed = tuple(images / 2 for images in batch), copy.deepcopy(net)
    refresh_statistics(refreshed, [batch])
    assert compute_relative_error(refreshed, net, batch) < 1e-3
    assert compute_relative_error(refreshed.train(), net, batch) < 0.1
    assert compute_relative_error(copy.deepcopy(net).train(), net, batch) > 0.3


def test_the_teacher_is_masked_only_on_objects_that_it_misses():
    anchors = torch.tensor([[0.0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]])
    outputs = TeacherOutputs(torch.tensor([[[0.9], [0.1], [0.1]]]), anchors[None])
    no_regions = torch.zeros(1, 0, 4), torch.zeros(1, 0, 1)
    targets = Targets(anchors[None, :2], torch.zeros(1, 2), *no_regions)
    assert compute_teacher_mask(outputs, anchors, targets).tolist() == [[1, 0, 1]]


def test_the_labels_are_masked_only_on_unlabelled_objects_that_the_teacher_detects():
    boxes = torch.tensor([[[0.0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]]])
    outputs = TeacherOutputs(torch.tensor([[[0.9], [0.9], [0.01]]]), boxes)
    no_regions = torch.zeros(1, 0, 4), torch.zeros(1, 0, 1)
    targets = Targets(boxes[:, :1], torch.zeros(1, 1), *no_regions)
    assert compute_label_mask(outputs, targets).tolist() == [[1, 0, 1]]


def test_poles_cover_a_small_area_and_remove_its_foreground():
    torch.manual_seed(0)
    frames, foregrounds = add_poles(*torch.full((2, 16, 3, 96, 96), 255.0))
    assert 0.005 < (foregrounds == 0).float().mean() < 0.1
    assert (frames[foregrounds == 0] < 255).all()
    assert (frames[foregrounds == 255] > 254.9).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_widths": (4, 4)}, "hidden_widths needs 6 entries"),
        ({"hidden_widths": (9,) * 6}, r"of at most \[8, 8"),
        ({"ranks": (4,)}, "ranks needs 6 entries"),
    ],
)
def test_pruning_parameters_must_fit_the_network(changes, message):
    with pytest.raises(FgbrError, match=message):
        GatingNet(replace(RECIPE, **changes))
