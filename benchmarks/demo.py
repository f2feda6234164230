"""Time a first `wrender demo`: with an empty kernel cache, so that compilation counts."""

import os
import sys
import tempfile

from fit import wrender

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["WARP_CACHE_PATH"] = cache
        seconds, gigabytes = wrender("demo", *sys.argv[1:])
    print(f"{seconds:.0f} s, {gigabytes:.2f} GB at the peak")
