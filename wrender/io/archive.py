"""Tensors and a JSON document in one safetensors file, with a format version and a checksum."""

import json
import os
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import safetensors
import torch
from safetensors.torch import save_file
from torch import Tensor

from wrender.io.atomic import replacing

VERSION = 3
_READABLE = "1", "2", "3"  # Later versions only add kinds of models, and arguments that have defaults.
MAX_DOCUMENT = 2**24  # Characters of JSON


def _checksum(document: str, tensors: dict[str, Tensor]) -> str:
    crc = zlib.crc32(document.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def _check_length(path: str | os.PathLike[str], document: str) -> None:
    if len(document) > MAX_DOCUMENT:
        raise ValueError(f"{path}: its header has {len(document)} characters, and the limit is {MAX_DOCUMENT}")


def write_archive(path: str | os.PathLike[str], kind: str, content: Any, tensors: dict[str, Tensor]) -> None:
    """Write atomically. `kind` says what the file holds, such as "scene"."""
    document = json.dumps(content)
    _check_length(path, document)
    # safetensors refuses tensors that share memory, so those are copied.
    users = Counter(x.untyped_storage().data_ptr() for x in tensors.values())
    tensors = {
        name: x.detach().to("cpu", copy=users[x.untyped_storage().data_ptr()] > 1).contiguous()
        for name, x in tensors.items()
    }
    metadata = {"wrender": kind, "version": str(VERSION), "content": document, "crc32": _checksum(document, tensors)}
    with replacing(path) as temporary:
        try:
            save_file(tensors, temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"{path}: could not be written ({error})") from None


def read_archive(path: str | os.PathLike[str], kind: str) -> tuple[Any, dict[str, Tensor]]:
    """The content and the tensors that `write_archive` was given."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"{path}: no such {kind} file")
    try:
        # Not mapped, since the file may be overwritten while its tensors are in use.
        with safetensors.safe_open(path, "pt", backend="pread") as file:
            metadata = file.metadata() or {}
            if metadata.get("wrender") != kind:
                raise ValueError(f"{path}: not a wrender {kind} file")
            if metadata.get("version") not in _READABLE:
                found = metadata.get("version")
                raise ValueError(f"{path}: has format version {found}, and this wrender knows {VERSION}; upgrade it")
            _check_length(path, metadata.get("content", ""))
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path}: truncated, damaged or not a {kind} file ({error})") from None
    if metadata.get("crc32") != _checksum(metadata.get("content", ""), tensors):
        raise ValueError(f"{path}: the file is damaged; its checksum does not match")
    try:
        return json.loads(metadata.get("content", "")), tensors
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: its header is not valid JSON ({error})") from None
