"""The discriminator of the adversarial tasks."""

import torch
from torch import Tensor, nn

from rsdehaze.networks.picture import averaged, conv

TEXTURE_GAIN = 16


class Critic(nn.Module):
    """Scores overlapping parts of a picture for how real they look (Isola, Zhu, Zhou and Efros 2017)."""

    def __init__(self, inputs: int, width: int = 16) -> None:
        super().__init__()
        self.layers, inputs = nn.Sequential(), 2 * inputs
        for outputs in (width, 2 * width, 4 * width):
            self.layers.extend([conv(inputs, outputs, 4, stride=2, padding=0), nn.LeakyReLU(0.2)])
            inputs = outputs
        self.layers.append(conv(inputs, 1, 3, padding=0))

    def forward(self, pictures: Tensor) -> Tensor:
        """Scores from which only the critic learns."""
        return self._scores(pictures.detach())

    def judge(self, pictures: Tensor) -> Tensor:
        """Scores from which only the maker of the pictures learns, so that one backward pass serves both sides."""
        self.requires_grad_(False)
        scores = self._scores(pictures)
        self.requires_grad_(True)
        return scores

    def _scores(self, pictures: Tensor) -> Tensor:
        # Haze shows in faint texture, which a short training would not find beside the colours.
        texture = (pictures - averaged(pictures)) * TEXTURE_GAIN
        return self.layers(torch.cat([pictures * 4 - 2, texture], 1))


def unreported(loss: Tensor) -> Tensor:
    """Zero, with the gradient of a critic's `loss`, so that the loss in the log is the generator's."""
    return loss - loss.detach()
