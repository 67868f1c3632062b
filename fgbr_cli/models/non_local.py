"""The pairwise non-local block, Eq. 10."""

from torch import Tensor, nn

from fgbr_cli.models.layers import zero_parameters


class PairwiseNonLocal(nn.Module):
    """Each position of the frame attends to every position of the background.

    The sum runs over all of them, so the response does not depend on how the two are aligned.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        inner_channels = channels // 2
        self.theta, self.phi, self.g = (nn.Conv2d(channels, inner_channels, 1) for _ in range(3))
        self.out = zero_parameters(nn.Conv2d(inner_channels, channels, 1))
        self.temperature = inner_channels**-0.5

    def forward(self, frame: Tensor, background: Tensor) -> Tensor:
        queries, keys = self.theta(frame).flatten(2), self.phi(background).flatten(2)
        attention = (queries.transpose(1, 2) @ keys * self.temperature).softmax(-1)
        response = self.g(background).flatten(2) @ attention.transpose(1, 2)
        return frame + self.out(response.unflatten(2, frame.shape[2:]))
