"""Replaces parts of Keras, which has no hooks for them."""

from __future__ import annotations

import functools
from typing import Any, Callable

Function = Callable[..., Any]


def replaces(owner: Any, name: str) -> Callable[[Function], Function]:
    """Puts a function in the place of a module's or a class's. It gets the original first."""

    def install(replacement: Function) -> Function:
        original = getattr(owner, name)

        @functools.wraps(original)
        def call(*arguments: Any, **options: Any) -> Any:
            return replacement(original, *arguments, **options)

        setattr(owner, name, call)
        return replacement

    return install


def is_made_under(strategy: Any, model: Any) -> bool:
    return getattr(model, "_distribute_strategy", None) is strategy
