"""Remembers what was worked out from other people's tensors, for as long as those live and stay the same."""

import weakref
from collections.abc import Sequence
from typing import Generic, TypeVar

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

Value = TypeVar("Value")


def _state(tensor: Tensor) -> tuple[int, int | None]:
    return tensor.data_ptr(), None if tensor.is_inference() else tensor._version


class Derived(Generic[Value]):
    """It sees the changes that autograd sees: none to an inference tensor, and none through `.data` or NumPy."""

    def __init__(self) -> None:
        self._entries = WeakIdKeyDictionary()

    def put(self, sources: Sequence[Tensor], value: Value) -> None:
        self._entries[sources[0]] = [(weakref.ref(source), _state(source)) for source in sources], value

    def get(self, sources: Sequence[Tensor]) -> Value | None:
        stamps, value = self._entries.get(sources[0], ((), None))
        pairs = zip(sources, stamps, strict=False)
        return value if all(source is ref() and _state(source) == state for source, (ref, state) in pairs) else None
