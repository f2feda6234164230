"""The ops whose loops the CPU runs with vector instructions, in single precision, where they have their own maths."""

import pytest
import torch
import torch.nn.functional as F

from wrender import ops


def test_transmittance_matches_the_exponential_over_its_whole_range(device):
    depths = torch.cat([torch.logspace(-8, 1.9, 4001), torch.tensor([0, 89, 1e30, torch.inf])]).to(device)
    pairs = torch.stack([depths, torch.full_like(depths, torch.inf)], dim=1).flatten()
    offsets = torch.arange(0, len(pairs) + 1, 2, device=device)

    passed = ops.volume_weights(pairs, torch.ones_like(pairs), offsets)[1::2].double()

    truth = (-depths.double()).exp()
    assert ((passed - truth).abs() <= 1e-7 * (2 + depths.clamp_max(89)) * truth + 1e-38).all()
    assert passed[-3:].eq(0).all() and passed[-4] == 1


def test_a_lobe_is_inverted_as_in_double_precision(device):
    u = torch.stack([1 - torch.logspace(-7, -1e-3, 4001), torch.zeros(4001)], dim=1).to(device)
    lobe = torch.eye(3, device=device)[2:], u.new_full((1,), 20), u.new_ones(1)

    heights = ops.vmf_mixture_sample(u, *lobe).wi[:, 2].double()

    # 1 - u is exact, and the lobe's tail of exp(-40) is negligible. The kernel rounds u by up to 2e-7.
    rest = 1 - u[:, 0].double()
    assert ((heights - 1 - rest.log() / 20).abs() <= 2e-7 + 1e-8 / rest).all()


def test_jitter_that_makes_two_edges_meet_never_swaps_them(device):
    near = 1 + torch.rand(2000, device=device)
    far, u = near * (1 + torch.logspace(-7, 0, 2000, device=device)), torch.arange(1, 39, device=device) % 2.0

    edges = ops.sample_spaced(near, far, 37, u)

    assert (edges.diff() >= 0).all() and (edges[:, 0] >= near).all() and (edges[:, -1] <= far).all()


@pytest.mark.parametrize("name", ["weights", "vmf", "sobol", "texels"])
def test_where_a_launch_is_split_changes_no_bit(name):
    count = 5003
    numbers, u = torch.arange(count + 1), torch.rand(count, 2)
    depths, texels = torch.rand(count, requires_grad=True), torch.rand(5, 9, 3, requires_grad=True)
    lobes = F.normalize(torch.randn(3, 3), dim=1), 30 * torch.rand(3), torch.rand(3)

    def with_gradient(out, leaf):
        return out, *torch.autograd.grad(out, leaf, out.detach())

    call = {
        "weights": lambda: with_gradient(ops.volume_weights(depths, u[:, 0], numbers), depths),
        "vmf": lambda: tuple(ops.vmf_mixture_sample(u, *lobes)),
        "sobol": lambda: ops.sobol(numbers // 7, numbers, 5, 1),
        "texels": lambda: with_gradient(ops.envmap_lookup(texels, F.pad(u, (0, 1), value=0.3) - 0.5), texels),
    }[name]
    threads, results = torch.get_num_threads(), []
    try:
        for asked in 1, 2:
            torch.set_num_threads(asked)
            results.append(call())
    finally:
        torch.set_num_threads(threads)

    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("op", [ops.disney_eval, ops.disney_pdf, ops.vmf_mixture_pdf])
def test_a_long_row_of_directions_gives_what_each_gives_alone(op, rand):
    units = [F.normalize(rand(5, count, 3) - 0.3, dim=-1) for count in (19, 1, 1)]
    leaves = [x.requires_grad_() for x in (*units, rand(5, 1, 3), 0.2 + 0.8 * rand(5, 1), rand(5, 1))]
    wi, normal, wo, albedo, roughness, metallic = leaves

    def call(wi):
        if op is ops.vmf_mixture_pdf:
            return op(wi, torch.cat([normal, wo], dim=1), 9 * albedo[:, 0, :2], torch.cat([roughness, metallic], dim=1))
        return op(normal, wo, wi, albedo, roughness, metallic)

    together, alone = call(wi), torch.cat([call(one) for one in wi.split(1, dim=1)], dim=1)

    incoming = torch.rand_like(alone)
    torch.testing.assert_close(*([x, *torch.autograd.grad(x, leaves, incoming)] for x in (together, alone)))
