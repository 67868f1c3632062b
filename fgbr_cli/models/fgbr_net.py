"""The networks of one weights file."""

from collections.abc import Mapping

import torch
from torch import nn

from fgbr_cli.errors import FgbrError
from fgbr_cli.models.classifying import ClassifyingNet
from fgbr_cli.models.gating import GatingNet
from fgbr_cli.models.layers import limit_batch_norm_gains, zero_dead_channels
from fgbr_cli.models.refining import RefiningNet
from fgbr_cli.settings.training import Recipe
from fgbr_cli.structures import Array


class FgbrNet(nn.Module):
    """Both stages and, if `recipe` has one, the track classifier. Attributes name the tensors.

    Args:
        recipe: The architecture.
        pretrained: Whether the stages' backbones start from ImageNet weights.
    """

    def __init__(self, recipe: Recipe, pretrained: bool = False) -> None:
        super().__init__()
        self.gating = GatingNet(recipe, pretrained)
        self.refining = RefiningNet(recipe, pretrained)
        self.classifying = None
        if recipe.has_classifier:  # it is trained separately from the stages
            self.classifying = ClassifyingNet(recipe).requires_grad_(False)

    def export_arrays(self) -> dict[str, Array]:
        """Return the state for a weights file, with matrices and filters in half precision."""
        return {
            name: (value.half() if value.ndim > 1 else value).cpu().numpy()
            for name, value in self.state_dict().items()
        }

    def load_arrays(self, arrays: Mapping[str, Array]) -> "FgbrNet":
        try:
            self.load_state_dict({name: torch.tensor(value) for name, value in arrays.items()})
        except RuntimeError as error:
            raise FgbrError("the weights do not fit the networks of this recipe") from error
        zero_dead_channels(self)
        return self

    def limit_gains(self) -> None:
        """Limit the batch norm gains of both stages, before they are trained."""
        limit_batch_norm_gains(self.gating)
        limit_batch_norm_gains(self.refining)
