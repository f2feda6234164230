"""The rows of `make bench`. Each group's file registers its own, and the table keeps this order."""

import importlib
import inspect

import wrender as wr
from suite.rows import ROWS

__all__ = ["ROWS"]

for _group in "op", "render", "fit", "file", "command":
    importlib.import_module(f"suite.{_group}_rows")

_FUNCTIONS = [name for name in wr.ops.__all__ if not inspect.isclass(getattr(wr.ops, name))]
if _missing := [name for name in _FUNCTIONS if f"ops.{name}" not in ROWS]:
    raise NotImplementedError(f"benchmarks/suite/op_rows.py needs a row for {', '.join(_missing)}")
