"""LPIPS (Zhang et al. 2018) on AlexNet, from TorchMetrics, which is an optional extra."""

from collections.abc import Callable

from torch import Tensor

_LEAST_SIDE = 32  # Below this, AlexNet's pooling leaves nothing.


def load_lpips(side: int) -> Callable[[Tensor, Tensor], float]:
    """The distance between two (H, W, 3) pictures of values from 0 to 1, with at least `side` pixels a side.

    Raises:
        LookupError: With the reason, if it cannot be had.
    """
    if side < _LEAST_SIDE:
        raise LookupError(f"it needs {_LEAST_SIDE} pixels a side, and the photos have {side}")
    try:
        from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

        metric = LearnedPerceptualImagePatchSimilarity(net_type="alex", normalize=True)
    except ImportError as error:
        raise LookupError(f"install its extra, with `pip install '.[lpips]'` in wrender's folder ({error})") from None
    except Exception as error:  # A download, a damaged file and a torchvision for another torch all fail differently.
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise LookupError(f"AlexNet and its weights could not be loaded ({cause})") from None

    def distance(picture: Tensor, truth: Tensor) -> float:
        return float(metric(*(x.clamp(0, 1).permute(2, 0, 1)[None] for x in (picture, truth))))

    return distance
