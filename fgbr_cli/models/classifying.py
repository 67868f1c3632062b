"""The track classifier: a network that names the class of one object from a crop around it."""

from torch import Tensor, nn

from fgbr_cli.models.layers import PIXEL_SCALE, create_timm_model, zero_parameters
from fgbr_cli.settings.classes import CLASSES
from fgbr_cli.settings.training import Recipe

PIXEL_MEAN = 114  # of ImageNet, in gray levels


class ClassifyingNet(nn.Module):
    def __init__(self, recipe: Recipe, pretrained: bool = False) -> None:
        super().__init__()
        self.body = create_timm_model(recipe.classifier, pretrained)
        self.body.reset_classifier(len(CLASSES))
        zero_parameters(self.body.get_classifier())

    def forward(self, crops: Tensor) -> Tensor:
        """Map (K, 3, S, S) RGB crops in gray levels to (K, len(CLASSES)) softmax logits."""
        return self.body((crops - PIXEL_MEAN) * PIXEL_SCALE).float()
