"""A call into the library, which can be run, or printed as the Python that does the same."""

from __future__ import annotations

from typing import Any

import thetahat


class Call:
    """A public name of thetahat, or another call, with its arguments.

    Keywords that are None are left out, so the library's defaults apply.
    """

    def __init__(self, function: str | Call, /, *arguments: Any, **keywords: Any) -> None:
        self.function, self.arguments = function, arguments
        self.keywords = {name: value for name, value in keywords.items() if value is not None}

    def run(self) -> Any:
        """The call's result."""
        function = getattr(thetahat, self.function) if isinstance(self.function, str) else self.function.run()
        return function(*map(value_of, self.arguments), **value_of(self.keywords))

    def __repr__(self) -> str:
        named = {name: value for name, value in self.keywords.items() if name.isidentifier()}
        others = {name: value for name, value in self.keywords.items() if name not in named}
        parts = [*map(repr, self.arguments), *(f"{name}={value!r}" for name, value in named.items())]
        function = f"th.{self.function}" if isinstance(self.function, str) else repr(self.function)
        return f"{function}({', '.join(parts + [f'**{others}'] * bool(others))})"


class Known:
    """A value that is at hand, and the Python that stands for it."""

    def __init__(self, code: str, value: Any) -> None:
        self.code, self.value = code, value

    def __repr__(self) -> str:
        return self.code


def value_of(item: Any) -> Any:
    """An argument as the library takes it, with each call in it run."""
    if isinstance(item, Call):
        return item.run()
    if isinstance(item, list):
        return list(map(value_of, item))
    if isinstance(item, dict):
        return {name: value_of(value) for name, value in item.items()}
    return item.value if isinstance(item, Known) else item
