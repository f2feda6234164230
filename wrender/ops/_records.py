"""Arrays of Warp structs, in memory that torch owns."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from wrender.ops._packing import pack_struct


def record(kind: Any, members: Mapping[str, Any]) -> Any:
    """One struct, ready for any number of launches."""
    struct = pack_struct(kind, members)
    struct.kept_alive = members  # A struct only points to its tensors, and would not keep them alive.
    return struct


def room_for(kind: Any, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Bytes for an array of structs. On the CPU, those that no kernel touches cost nothing."""
    return torch.empty(*shape, ctypes.sizeof(kind.ctype), dtype=torch.uint8, device=device)


def records(kind: Any, members: Sequence[Mapping[str, Any]], device: torch.device) -> Tensor | None:
    if not members:
        return None
    packed = bytearray().join(pack_struct(kind, each) for each in members)
    array = torch.frombuffer(packed, dtype=torch.uint8).view(len(members), -1).to(device, non_blocking=True)
    vars(array)["kept_alive"] = members
    return array
