"""The teacher: a large detector that runs on several views of each frame."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_weights

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.classes import OBJECT, STAGE_CLASSES
from fgbr_cli.settings.training import TeacherSettings
from fgbr_cli.structures import Array
from fgbr_cli.training.precision import autocast
from fgbr_cli.training.teacher_views import plan_views

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
CONFUSABLE_CLASSES = ("train",)  # trams, and buses seen side on
MIN_SCORE = 0.2


class Teacher:
    def __init__(self, settings: TeacherSettings, device: torch.device) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            net: Any = transformers.DetrForObjectDetection.from_pretrained(settings.model)
        except OSError as error:
            raise FgbrError(f"{settings.model}: cannot download the teacher: {error}") from error
        _fold_batch_norms(net.model.backbone)
        self._net = net.eval().to(device, torch.float32, memory_format=torch.channels_last)
        self._columns = [
            net.config.label2id[name] for name in (*STAGE_CLASSES, *CONFUSABLE_CLASSES)
        ]
        self._settings = settings
        self._device = device

    @torch.inference_mode()
    def predict_views(self, images: Sequence[Array]) -> list[Array]:
        """For each equally sized image, return rows of x1, y1, x2, y2, score, label, view."""
        pixels = torch.from_numpy(np.stack(images)).to(self._device).float()
        pixels = (pixels - pixels.new_tensor(IMAGENET_MEAN)) / pixels.new_tensor(IMAGENET_STD)
        pixels = pixels.permute(0, 3, 1, 2)
        rows = []
        for index, view in enumerate(
            plan_views((pixels.shape[3], pixels.shape[2]), self._settings)
        ):
            left, top, right, bottom = view.window
            view_pixels = functional.interpolate(
                pixels[..., top:bottom, left:right],
                (round((bottom - top) * view.zoom), round((right - left) * view.zoom)),
                mode="bilinear",
                antialias=view.zoom < 1,
            )
            centres, sizes, scores, labels = self._predict(
                view_pixels.flip(3) if view.is_flipped else view_pixels
            )
            if view.is_flipped:
                centres[..., 0] = 1 - centres[..., 0]
            boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], -1).clamp(0, 1)
            boxes = boxes * boxes.new_tensor([right - left, bottom - top] * 2)
            boxes += boxes.new_tensor([left, top] * 2)
            attributes = torch.stack(
                [
                    scores,
                    labels.masked_fill(labels >= len(STAGE_CLASSES), OBJECT),
                    torch.full_like(scores, index),
                ],
                -1,
            )
            rows.append(torch.cat([boxes, attributes], -1))
        return [
            predictions[predictions[:, 4] >= MIN_SCORE]
            for predictions in torch.cat(rows, 1).cpu().numpy()
        ]

    def _predict(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        is_cuda = self._device.type == "cuda"
        with torch.autocast("cuda", torch.float16) if is_cuda else autocast(self._device):
            queries = self._net.model(pixel_values=pixels).last_hidden_state
        # The heads stay in float32: bf16 would round a coordinate by several pixels.
        boxes = self._net.bbox_predictor(queries.float()).sigmoid()
        probabilities = self._net.class_labels_classifier(queries.float()).softmax(-1)[
            ..., self._columns
        ]
        return boxes[..., :2], boxes[..., 2:], probabilities.sum(-1), probabilities.argmax(-1)


def _fold_batch_norms(backbone: torch.nn.Module) -> None:
    """Unfolded, the frozen batch norms run in float32 and cost more than the convolutions."""
    for block in list(backbone.modules()):
        for (_, conv), (name, norm) in pairwise(list(block.named_children())):
            if isinstance(conv, torch.nn.Conv2d) and hasattr(norm, "running_var"):
                n: Any = norm
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight, conv.bias, n.running_mean, n.running_var, 1e-5, n.weight, n.bias
                )
                setattr(block, name, torch.nn.Identity())
