"""The BS-RNN state as tensors, so that it can stay on a GPU. No update synchronizes with it."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from fgbr_cli.background.bs_rnn import INITIAL_TRUST, expand_rho_columns, step_bs_rnn
from fgbr_cli.background.stabilization import Tau
from fgbr_cli.models.tensors import upload_arrays
from fgbr_cli.structures import Array


class TorchBsRnn:
    """`BsRnn` on a torch device. Images are (h, w, 3) uint8: arrays or tensors in, tensors out."""

    def __init__(self, initial_image: Array, rho: Any, epsilon: float, device: Any) -> None:
        self._device = torch.device(device)
        self._epsilon = epsilon
        bands, height = expand_rho_columns(rho, initial_image.shape), len(initial_image)
        self._rho = self._upload(bands[np.arange(height) * len(bands) // height])
        self.reset(initial_image)

    def reset(self, image: Array | torch.Tensor) -> None:
        self.u = self._upload(image).float()
        self.trust = torch.full_like(self.u, INITIAL_TRUST)

    def set_state(self, u: Array, trust: Array) -> None:
        self.u, self.trust = self._upload(u), self._upload(trust)

    def get_state(self) -> tuple[Array, Array]:
        return self.u.cpu().numpy().copy(), self.trust.cpu().numpy().copy()

    def get_background(self) -> torch.Tensor:
        return (self.u + 0.5).clamp(0, 255).byte()

    def apply_exposure(self, gain: Array, offset: Array) -> None:
        coefficients = self._upload(np.array([gain, offset], np.float32))
        self.u = (self.u * coefficients[0] + coefficients[1]).clamp(min=0)

    def warp_to_frame(
        self, background: torch.Tensor, tau: Tau, image: Array | torch.Tensor
    ) -> torch.Tensor:
        return tau.fill_margins(self.warp_image(background, tau), self._upload(image))

    def warp_image(self, image: torch.Tensor, tau: Tau) -> torch.Tensor:
        """`tau.warp` on the device."""
        height, width, _ = image.shape
        # grid_sample's coordinates run from -1 to 1 between the centers of the outer pixels.
        to_unit = np.array([[2 / (width - 1), 0, -1], [0, 2 / (height - 1), -1], [0, 0, 1]])
        forward = np.vstack([tau.to_matrix(image.shape), [0, 0, 1]])
        theta = (to_unit @ np.linalg.inv(to_unit @ forward))[None, :2].astype(np.float32)
        grid = functional.affine_grid(self._upload(theta), [1, 3, height, width], True)
        planes = image.permute(2, 0, 1)[None].float()
        warped = functional.grid_sample(planes, grid, padding_mode="border", align_corners=True)
        return (warped[0].permute(1, 2, 0) + 0.5).byte().contiguous()

    def update(
        self, image: Array | torch.Tensor, seconds: float, freeze_mask: Array | None = None
    ) -> torch.Tensor:
        rho = self._rho**seconds
        if freeze_mask is not None:
            rho = rho.masked_fill(self._upload(freeze_mask).bool()[..., None], 1.0)
        x = self._upload(image)
        self.u, self.trust = step_bs_rnn(x, self.u, self.trust, rho, self._epsilon)
        return self.get_background()

    def _upload(self, array: Array | torch.Tensor) -> torch.Tensor:
        return array if isinstance(array, torch.Tensor) else upload_arrays([array], self._device)[0]
