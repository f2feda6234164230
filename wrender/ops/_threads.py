"""Run a job on all of torch's CPU threads."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

_Job = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _team() -> Callable[[Callable[[], None], int], None]:
    """How to call a job once on each of several threads.

    After every torch operation its OpenMP workers spin for milliseconds, and threads of our own would compete with
    them for the cores: on two cores, two such threads are no faster than one. So the job runs on those workers
    wherever torch's OpenMP runtime can be reached.
    """
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if parallel is not None:
        parallel.argtypes = [_Job, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        parallel.restype = None
        return lambda job, threads: parallel(_Job(lambda _: job()), None, threads, 0)
    return _on_own_threads


def _on_own_threads(job: Callable[[], None], threads: int) -> None:
    with ThreadPoolExecutor(threads - 1) as pool:
        for _ in range(threads - 1):
            pool.submit(job)
        job()


def run_parts(parts: list[Callable[[], None]]) -> None:
    """Call every part once. Each thread takes the next part when it is free."""
    threads = min(torch.get_num_threads(), len(parts))
    if threads == 1:
        for part in parts:
            part()
        return

    waiting, lock = iter(parts), threading.Lock()
    errors: list[BaseException] = []

    def job() -> None:
        try:
            while not errors:
                with lock:
                    part = next(waiting, None)
                if part is None:
                    return
                part()
        except BaseException as error:  # It cannot pass through the C frames; Ctrl-C included.
            errors.append(error)

    # The whole team, even for fewer parts: OpenMP stops and restarts threads when the team's size changes.
    _team()(job, torch.get_num_threads())
    if errors:
        raise errors[0]
    if next(waiting, None) is not None:  # Ctrl-C landed between the C frame and the handler above.
        raise KeyboardInterrupt
