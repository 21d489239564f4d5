"""A run of operations that have been put off, and the tensors that stand for their results until then."""

import itertools
import threading
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from bpnp_cuda.acceleration.eligibility import is_hand_made
from bpnp_cuda.acceleration.report import Listener
from bpnp_cuda.acceleration.steps import Conv, Shortcut, Step
from bpnp_cuda.ops.conv_stack import conv_stack
from bpnp_cuda.ops.conv_stack_twin import Layer, Wiring
from bpnp_cuda.ops.native import backend

_PROPERTIES = ("shape", "ndim", "dtype", "device", "layout", "is_cpu", "is_cuda", "requires_grad")
METADATA = frozenset(
    [getattr(Tensor, name).__get__ for name in _PROPERTIES]
    + [Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point, Tensor.__len__]
)
"""The functions that need no values."""

LEAST_PRODUCTS = 16
"""The kernel transposes its input and output. That pays with this many pairs of channels for each one transposed."""


class Deferred(Tensor):
    """A result with a shape and no memory. Once computed, this very object turns into a plain tensor.

    The two hooks serve code that `Fusion` does not see, such as TorchScript and other threads.
    """

    _chain: "Chain"
    _position: int  # it is the chain's source after this many steps
    _value: Tensor  # set only if it could not turn, because something else holds on to it

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if func not in METADATA or hasattr(args[0], "_value"):
                # An in-place autograd.Function may have put the wrapper itself in a graph.
                args, kwargs = tree_map_only(Deferred, lambda t: t if t.requires_grad else _computed(t), (args, kwargs))
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(Deferred, _computed, (args, kwargs or {}))
        return func(*args, **kwargs)

    def as_subclass(self, cls: Any) -> Any:  # torch offers no hook for it
        return Tensor.as_subclass(_computed(self), cls)


def _computed(result: Deferred) -> Tensor:
    if chain := getattr(result, "_chain", None):
        chain.flush()
    return getattr(result, "_value", result)


def _fill(result: Deferred, value: Tensor) -> None:
    del result._chain, result._position
    vars(value).update(vars(result))
    try:
        torch.utils.swap_tensors(result, value)
    except RuntimeError:
        result._value = value
        # Extensions may read its memory. Autograd must not count this as a change.
        with torch._C._DisableTorchDispatch(), torch._C._AutoDispatchBelowADInplaceOrView():
            result.set_(value)  # type: ignore[call-overload]


def _version(tensor: Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def _is_channels_last(tensor: Tensor) -> bool:
    images, channels, rows, columns = tensor.stride()
    return 0 < channels < columns <= rows <= images


class Chain:
    """`steps` to apply to `source`, one after another. Only results that someone still holds are ever stored."""

    def __init__(self, source: Tensor, reduced: bool, listener: Listener) -> None:
        self.source, self.reduced, self.listener = source, reduced, listener
        self.steps: list[Step] = []
        self.shapes = [tuple(source.shape)]
        self._channels_last = [_is_channels_last(source)]  # as in torch, so that the same views are legal
        self._results: dict[int, weakref.ref[Deferred]] = {}
        self._inference = torch.is_inference_mode_enabled()
        self._runtime = torch.get_device_module(source.device)
        self._stream = self._current_stream()
        self._version = _version(source)
        self._lock = threading.RLock()

    def _current_stream(self) -> Any:
        return self._runtime.current_stream(self.source.device)

    def is_current(self) -> bool:
        """Whether a step called now would run in the same mode, and on the same stream, as the others."""
        return self._inference == torch.is_inference_mode_enabled() and self._stream == self._current_stream()

    def _layout(self, position: int) -> torch.memory_format:
        return torch.channels_last if self._channels_last[position] else torch.contiguous_format

    def ends_like(self, position: int) -> bool:
        """Whether the latest result has this one's shape and layout, and so their sum has too."""
        dense = position > 0 or self.source.is_contiguous(memory_format=self._layout(0))
        return dense and self.shapes[position] == self.shapes[-1] and self._layout(position) == self._layout(-1)

    def position(self, tensor: object) -> int | None:
        """How many of the steps give this tensor, if it is on the chain."""
        if tensor is self.source:
            return 0
        return tensor._position if isinstance(tensor, Deferred) and vars(tensor).get("_chain") is self else None

    def extend(self, step: Step, overwrites: Deferred | None = None) -> Deferred:
        shape, channels_last = self.shapes[-1], self._channels_last[-1]
        if isinstance(step, Conv):
            shape = (shape[0], step.weight.shape[0], *shape[2:])
            channels_last = channels_last or _is_channels_last(step.weight)
        self.steps.append(step)
        self.shapes.append(shape)
        self._channels_last.append(channels_last)
        if overwrites is None:
            result = Tensor._make_wrapper_subclass(Deferred, shape, dtype=torch.float32, device=self.source.device)
            torch._C._set_throw_on_mutable_data_ptr(result)  # or an extension could follow a null pointer
        else:
            result = overwrites
            del self._results[result._position]
        result._chain, result._position = self, len(self.steps)
        self._results[result._position] = weakref.ref(result)
        return result

    def flush(self) -> None:
        """Computes every result that is still held, in the modes and on the stream that the steps were called in."""
        with (
            self._lock,
            torch._C.DisableTorchFunction(),
            self._runtime.stream(self._stream),
            torch.inference_mode(self._inference),
            torch.no_grad(),
            backend("native"),
        ):
            held = {position: result for position, ref in self._results.items() if (result := ref()) is not None}
            if held and _version(self.source) != self._version:
                raise RuntimeError(
                    "TorchScript or another thread overwrote a convolution's input before its result was used; "
                    "accelerate the parts of this module one by one"
                )
            values = {0: self.source}
            for begin, end in itertools.pairwise(self._stops({0, *held})):
                values[end] = self._run(begin, end, values).contiguous(memory_format=self._layout(end))
            self._results.clear()
            for position, result in held.items():
                _fill(result, values.pop(position))
            self.steps.clear()
        if (stream := self._current_stream()) != self._stream:  # any wait that the forward asked for came too early
            stream.wait_stream(self._stream)

    def _stops(self, stops: set[int]) -> list[int]:
        """The positions whose values are stored. A shortcut that spans one is left to torch, which needs both ends."""
        steps = enumerate(self.steps[: max(stops)])
        shortcuts = [(step.origin, index) for index, step in steps if isinstance(step, Shortcut)]
        while cut := [ends for ends in shortcuts if any(ends[0] < stop <= ends[1] for stop in stops)]:
            stops.update(*cut)
            shortcuts = [ends for ends in shortcuts if ends not in cut]
        return sorted(stops)

    def _run(self, begin: int, end: int, values: dict[int, Tensor]) -> Tensor:
        first = next((index for index in range(begin, end) if isinstance(self.steps[index], Conv)), end)
        h = self._run_in_torch(values[begin], begin, first, values)
        layers: list[Layer] = []
        for step in self.steps[first:end]:
            layers.append(Layer(step.weight, step.bias) if isinstance(step, Conv) else step.fold(layers.pop()))
        if not layers:
            return h
        pairs = sum(layer.weight.numel() // 9 for layer in layers)
        if pairs < LEAST_PRODUCTS * (h.shape[1] + self.shapes[end][1]):
            reason = "its run is too short and narrow to gain"
        elif h.is_cpu and len(layers) == 1 and is_hand_made(layers[0].weight):
            reason = "its filters look hand-made, and the kernel would round sums that torch gets exactly"
        else:
            out = conv_stack(h, layers, Wiring(), reduced=self.reduced)
            # The kernel spreads NaN and infinity over whole tiles, further than torch does. Looking would stall a GPU.
            if not out.is_cpu or out.sum().isfinite():
                self.listener.fused(layers)
                return out
            reason = "its result has NaN or infinite values"
        for layer in layers:
            self.listener.left(layer.weight, reason)
        return self._run_in_torch(h, first, end, values)

    def _run_in_torch(self, h: Tensor, begin: int, end: int, values: dict[int, Tensor]) -> Tensor:
        if begin == end:
            return h
        steps, earlier = self.steps[begin:end], dict(values)
        origins = {step.origin for step in steps if isinstance(step, Shortcut)}
        with torch.autocast(h.device.type, enabled=False):
            for position, step in enumerate(steps, begin):
                if position in origins:
                    earlier[position] = h
                h = step.run(h, earlier[step.origin]) if isinstance(step, Shortcut) else step.run(h)
        return h
