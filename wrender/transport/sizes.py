"""How much work a device takes at a time."""

import torch

_SHARE = 16  # A chunk may fill one in so many parts of a GPU's memory.


def chunk_size(device: torch.device, most: dict[str, int], bytes_each: int) -> int:
    """The `most` for the kind of device, or fewer on a small GPU. Its whole memory counts, so that runs repeat."""
    if device.type != "cuda":
        return most[device.type]
    fitting = torch.cuda.get_device_properties(device).total_memory // (_SHARE * bytes_each)
    return min(1 << max(fitting.bit_length() - 1, 0), most["cuda"])
