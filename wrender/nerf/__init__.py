"""The parts of a classic NeRF, each usable alone. `wr.NeRF` assembles them.

Rays have any leading shape (...). Each is cut into N intervals, which are given by the (..., N + 1) distances of their
*edges*, and a field is read once in each interval. Colours are whatever the photos store, usually sRGB values.
"""

from wrender.nerf.compositing import Composite, composite, midpoints, over_background, scale_gradients
from wrender.nerf.cones import Gaussians, cone_gaussians, cone_radii
from wrender.nerf.contraction import contract, contract_gaussians
from wrender.nerf.encoding import FrequencyEncoding
from wrender.nerf.networks import Field, TemporalDistortion
from wrender.ops.intervals import sample_pdf, sample_spaced

__all__ = [
    "Composite",
    "Field",
    "FrequencyEncoding",
    "Gaussians",
    "TemporalDistortion",
    "composite",
    "cone_gaussians",
    "cone_radii",
    "contract",
    "contract_gaussians",
    "midpoints",
    "over_background",
    "sample_pdf",
    "sample_spaced",
    "scale_gradients",
]
