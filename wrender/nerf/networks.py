"""The networks of NeRF (Mildenhall et al. 2020) and D-NeRF (Pumarola et al. 2021)."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrender.nerf.encoding import FrequencyEncoding
from wrender.ops._checks import broadcast, check


def _check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int) or size < 1:
            raise ValueError(f"{name} must be a positive whole number, but is {size!r}")


def _layers(*sizes: int) -> nn.ModuleList:
    return nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))


def _joined(layer: nn.Module, first: Tensor, second: Tensor) -> Tensor:
    """A linear layer of [first, second], which broadcast.

    Without the concatenation, what a ray's samples share is multiplied once, and a constant part costs no gradient.
    """
    assert isinstance(layer, nn.Linear)
    left, right = layer.weight.split([first.shape[-1], second.shape[-1]], dim=1)
    return F.linear(first, left, layer.bias) + F.linear(second, right)


class Field(nn.Module):
    """Density and colour: a trunk whose middle layer sees the encoded position again, and a head for the direction.

    Under `torch.autocast` the layers run in its precision; the encodings and the results keep that of the positions.

    Args:
        width, depth: Of the trunk.
        head_width, head_depth: Of the colour head's hidden layers.
        position_encoding: By default 10 bands up to 2⁸, which gives 63 values.
        direction_encoding: By default 4 bands up to 2⁴, which gives 27 values.
    """

    def __init__(
        self,
        width: int = 256,
        depth: int = 8,
        head_width: int = 128,
        head_depth: int = 2,
        position_encoding: FrequencyEncoding | None = None,
        direction_encoding: FrequencyEncoding | None = None,
    ) -> None:
        super().__init__()
        _check_sizes(width=width, depth=depth, head_width=head_width, head_depth=head_depth)
        self.position_encoding = position_encoding or FrequencyEncoding(10, 8)
        self.direction_encoding = direction_encoding or FrequencyEncoding(4, 4)
        encoded = self.position_encoding.size()
        self.skip = depth // 2 if depth > 2 else None
        inputs = [encoded] + [width + encoded * (index == self.skip) for index in range(1, depth)]
        self.trunk = nn.ModuleList(nn.Linear(size, width) for size in inputs)
        self.to_density = nn.Linear(width, 1)
        self.head = _layers(self.direction_encoding.size() + width, *[head_width] * head_depth)
        self.to_color = nn.Linear(head_width, 3)

    def _features(self, positions: Tensor, variances: Tensor | None) -> tuple[Tensor, Tensor]:
        check("positions", positions, (..., 3), like=self.to_density.weight)
        encoded = self.position_encoding(positions, variances)
        shape = encoded.shape[:-1]
        hidden = encoded = encoded.flatten(0, -2) if shape else encoded[None]  # ReLU in place is slow on a view.
        for index, layer in enumerate(self.trunk):
            hidden = (_joined(layer, encoded, hidden) if index == self.skip else layer(hidden)).relu_()
        density = F.softplus(self.to_density(hidden).to(positions.dtype))
        return density.view(shape), hidden.view(*shape, hidden.shape[1])

    def density(self, positions: Tensor, variances: Tensor | None = None) -> Tensor:
        """The density alone."""
        return self._features(positions, variances)[0]

    def forward(self, positions: Tensor, directions: Tensor, variances: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The density (...) and the colour (..., 3) at (..., 3) positions.

        The unit `directions` broadcast, so (R, 1, 3) serves (R, N, 3) positions. `variances` integrate the encoding.
        """
        density, features = self._features(positions, variances)
        check("directions", directions, (..., 3), like=positions)
        shape = broadcast(positions=density.shape, directions=directions.shape[:-1])
        hidden = _joined(self.head[0], self.direction_encoding(directions), features).relu_()
        hidden = hidden.reshape(-1, hidden.shape[-1])
        for layer in self.head[1:]:
            hidden = layer(hidden).relu_()
        return density.expand(shape), self.to_color(hidden).to(positions.dtype).sigmoid().view(*shape, 3)


class TemporalDistortion(nn.Module):
    """Carries a point at some time to where a still field holds it. No time is special, zero included.

    It ignores `torch.autocast`: rounding an offset to bfloat16 would scramble the finest waves of the field's encoding.

    Args:
        width, depth: Of the network, whose last layer is linear.
        position_encoding, time_encoding: By default 10 bands up to 2⁸.
    """

    def __init__(
        self,
        width: int = 256,
        depth: int = 4,
        position_encoding: FrequencyEncoding | None = None,
        time_encoding: FrequencyEncoding | None = None,
    ) -> None:
        super().__init__()
        _check_sizes(width=width, depth=depth)
        self.position_encoding = position_encoding or FrequencyEncoding()
        self.time_encoding = time_encoding or FrequencyEncoding()
        self.layers = _layers(self.position_encoding.size(3) + self.time_encoding.size(1), *[width] * (depth - 1), 3)

    def forward(self, positions: Tensor, times: Tensor) -> Tensor:
        """The offsets (..., 3) to add to (..., 3) positions at (...) times, which broadcast."""
        check("positions", positions, (..., 3), like=next(self.parameters()))
        check("times", times, (...,), like=positions)
        shape = broadcast(positions=positions.shape[:-1], times=times.shape)
        with torch.autocast(positions.device.type, enabled=False):
            hidden = _joined(self.layers[0], self.position_encoding(positions), self.time_encoding(times[..., None]))
            hidden = hidden.reshape(-1, hidden.shape[-1])
            for layer in self.layers[1:]:
                hidden = layer(hidden.relu())
        return hidden.view(*shape, 3)
