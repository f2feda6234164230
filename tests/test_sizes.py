from types import SimpleNamespace

import pytest
import torch

from wrender.transport.sizes import chunk_size


@pytest.mark.parametrize(("gigabytes", "size"), [(4, 2**18), (24, 2**20), (80, 2**22), (4096, 2**23)])
def test_a_chunk_follows_the_memory_of_a_gpu(gigabytes, size, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gigabytes * 2**30))
    most = {"cpu": 7, "cuda": 2**23}
    assert chunk_size(torch.device("cuda", 0), most, 1024) == size
    assert chunk_size(torch.device("cpu"), most, 1024) == 7
