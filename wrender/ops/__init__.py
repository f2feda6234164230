"""Warp kernels as differentiable torch functions, useful without the rest of wrender.

Every op takes float32 or float64, and runs on its arguments' device: on torch's current stream, or on as many CPU
threads as torch uses.
"""

from wrender.ops.compositing import Draws, accumulate, draw_samples, volume_weights
from wrender.ops.density import DensityField, clearance, density_slope, occupancy
from wrender.ops.disney import Directions, disney_eval, disney_pdf, disney_sample
from wrender.ops.envmap import EnvDistribution, envmap_distribution, envmap_lookup, envmap_pdf, envmap_sample
from wrender.ops.hash_grid import HashLayout, hash_encode, hash_encode_gradient
from wrender.ops.intervals import median_depth, sample_pdf, sample_spaced
from wrender.ops.marching import Samples, free_flight, leave_shell, march, transmittance
from wrender.ops.sobol import sobol
from wrender.ops.triangles import Hits, TriangleTree, cast_rays, triangle_tree
from wrender.ops.vmf import vmf_mixture_pdf, vmf_mixture_sample

__all__ = [
    "DensityField",
    "Directions",
    "Draws",
    "EnvDistribution",
    "HashLayout",
    "Hits",
    "Samples",
    "TriangleTree",
    "accumulate",
    "cast_rays",
    "clearance",
    "density_slope",
    "disney_eval",
    "disney_pdf",
    "disney_sample",
    "draw_samples",
    "envmap_distribution",
    "envmap_lookup",
    "envmap_pdf",
    "envmap_sample",
    "free_flight",
    "hash_encode",
    "hash_encode_gradient",
    "leave_shell",
    "march",
    "median_depth",
    "occupancy",
    "sample_pdf",
    "sample_spaced",
    "sobol",
    "transmittance",
    "triangle_tree",
    "vmf_mixture_pdf",
    "vmf_mixture_sample",
    "volume_weights",
]
