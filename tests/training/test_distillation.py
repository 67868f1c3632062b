import torch

from fgbr_cli.models.fgbr_net import FgbrNet
from fgbr_cli.settings.training import Recipe
from fgbr_cli.training.distillation import BaseModelDistiller

PERSON, CAR = 0, 3


def test_base_distiller_penalizes_drift_only_in_missing_classes():
    net = FgbrNet(Recipe()).eval()
    distiller, inputs = BaseModelDistiller(net, ["person"], 1), torch.zeros(2, 2, 3, 64, 64)

    def compute_loss(shifted_class):
        with torch.no_grad():
            logits, deltas = net.gating(*inputs)
            logits[..., shifted_class] -= 3
        return distiller.compute_loss("gating", inputs, (logits, deltas)).item()

    assert compute_loss(CAR) == 0
    assert compute_loss(PERSON) > 2
