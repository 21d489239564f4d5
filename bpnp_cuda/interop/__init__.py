"""Drop-ins for other libraries, one module each. Each loads on first use, so that its library is needed only then."""

import importlib
from types import ModuleType

__all__ = ["deepinv", "dpir"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
