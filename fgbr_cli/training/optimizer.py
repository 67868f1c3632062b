"""Muon (Jordan et al., 2024) for weight matrices, and AdamW for the other parameters.

Muon orthogonalizes each matrix's update, so rare features are learned as fast as common ones.
`torch.optim.Muon` accepts neither convolutions nor a learning rate on the device.
"""

from collections import defaultdict

import torch
from torch import Tensor, nn

from fgbr_cli.structures import select_by_prefix
from fgbr_cli.training.precision import autocast

MOMENTUM = 0.95
# Bounds on a matrix's shorter side. Prediction layers and depthwise filters are under the
# minimum, and the cost grows with the square of the maximum.
MIN_MATRIX_SIDE, MAX_MATRIX_SIDE = 16, 256
UPDATE_RMS = 0.15  # relative to the learning rate; near AdamW's, so that one rate suits both
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
NEWTON_SCHULZ_ITERATIONS = 5


class Optimizer:
    """`learning_rate` is a tensor, so that a step captured in a CUDA graph reads its changes."""

    def __init__(self, net: nn.Module, learning_rate: Tensor, weight_decay: float) -> None:
        self._learning_rate, self._weight_decay = learning_rate, weight_decay
        self._muon_parameters: dict[str, list[Tensor]] = defaultdict(list)  # batched by shape
        self._adam_parameters: list[Tensor] = []
        for parameter in (p for p in net.parameters() if p.requires_grad):
            side = min(_view_as_matrix(parameter).shape) if parameter.ndim > 1 else 0
            if MIN_MATRIX_SIDE <= side <= MAX_MATRIX_SIDE:
                self._muon_parameters["x".join(map(str, parameter.shape))].append(parameter)
            else:
                self._adam_parameters.append(parameter)
        self._momenta = {
            shape: torch.stack([torch.zeros_like(_view_as_matrix(p)) for p in parameters])
            for shape, parameters in self._muon_parameters.items()
        }
        self._adam = torch.optim.AdamW(
            self._adam_parameters,
            learning_rate,
            betas=(0.9, 0.99),
            weight_decay=0,
            fused=True,
            capturable=learning_rate.is_cuda,
        )

    @torch.no_grad()
    def step(self) -> None:
        self._adam.step()
        decay = 1 - self._learning_rate * self._weight_decay
        for shape, parameters in self._muon_parameters.items():
            gradients = torch.stack([_view_as_matrix(p.grad) for p in parameters])  # type: ignore[arg-type]
            momenta = self._momenta[shape].lerp_(gradients, 1 - MOMENTUM)
            updates = _orthogonalize(gradients.lerp_(momenta, MOMENTUM))
            step_size = -self._learning_rate * UPDATE_RMS * max(updates.shape[1:]) ** 0.5
            for parameter, update in zip(parameters, updates, strict=True):
                _view_as_matrix(parameter).mul_(decay).addcmul_(update, step_size)

    def state_dict(self) -> dict[str, Tensor]:
        state = {f"muon.{shape}": momenta for shape, momenta in self._momenta.items()}
        for index, moments in self._adam.state_dict()["state"].items():
            state |= {f"adam.{index}.{name}": value for name, value in moments.items()}
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for shape, momenta in select_by_prefix("muon.", state).items():
            self._momenta[shape].copy_(momenta)
        for index, parameter in enumerate(self._adam_parameters):
            # The fused optimizer needs moments with the memory layout of their parameters.
            self._adam.state[parameter] = {
                name: torch.empty_like(parameter).copy_(value)
                if value.ndim
                else value.to(parameter.device)
                for name, value in select_by_prefix(f"adam.{index}.", state).items()
            }


def _view_as_matrix(weights: Tensor) -> Tensor:
    """One row for each output channel. Convolution filters must be stored channels-last."""
    return weights.detach().movedim(1, -1).view(len(weights), -1)


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of each matrix near 1 by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    with autocast(x.device):
        for _ in range(NEWTON_SCHULZ_ITERATIONS):
            gram = x @ x.mT
            x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
