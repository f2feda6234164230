"""Libraries that only some features need."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    """Import a module, or say which of wrender's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        advice = f"run pip install '.[{extra}]' in wrender's folder"
        raise ModuleNotFoundError(f"this needs the {extra} extra, for {error.name}: {advice}") from None
