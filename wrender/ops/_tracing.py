"""What the ops need under `torch.compile`. Nothing here imports Dynamo, which takes a second, until it is in use."""

from collections.abc import Callable
from functools import cache, lru_cache, wraps
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import torch

_P = ParamSpec("_P")
_T = TypeVar("_T")

compiling = torch.compiler.is_dynamo_compiling  # Unlike `is_compiling`, false in all code that really runs.
_published = ModuleType("published")


def eager(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Run a function, and all that it calls, uncompiled. Under `torch.compile` the call is a graph break."""
    uncompiled = torch._disable_dynamo(function)

    @wraps(function)
    def either(*arguments: _P.args, **options: _P.kwargs) -> _T:
        return (uncompiled if torch.compiler.is_dynamo_compiling() else function)(*arguments, **options)

    return either


def while_tracing(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Have Dynamo call a function instead of tracing it. This is `assume_constant_result`, without its import."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def constant(function: Callable[..., _T]) -> Callable[..., _T]:
    """Cache a function that Dynamo cannot trace. Its arguments must not be symbolic.

    Dynamo meets the result as a module's attribute, which it can guard and carry over a graph break.
    """
    cached = cache(torch.inference_mode(False)(function))

    @while_tracing
    def publish(*arguments: Any) -> str:
        value = cached(*arguments)
        setattr(_published, f"at_{id(value)}", value)
        return f"at_{id(value)}"

    @wraps(function)
    def either(*arguments: Any) -> _T:
        return getattr(_published, publish(*arguments)) if compiling() else cached(*arguments)

    return either


def cached_or_traced(function: Callable[..., _T]) -> Callable[..., _T]:
    """Cache a function that makes small tensors from numbers. A compiled graph makes them itself."""
    cached = lru_cache(maxsize=256)(torch.inference_mode(False)(function))

    @wraps(function)
    def either(*arguments: Any) -> _T:
        return (function if compiling() else cached)(*arguments)

    return either


def surely(condition: bool) -> bool:
    """A comparison of sizes, taken as false where it depends on data that a compiled graph has yet to compute."""
    return torch.fx.experimental.symbolic_shapes.statically_known_true(condition) if compiling() else condition


def possibly(condition: bool) -> bool:
    """A comparison of sizes, taken as true where it depends on such data."""
    return torch.fx.experimental.symbolic_shapes.guard_or_true(condition) if compiling() else condition
