"""Users' arrays in and out: their libraries, layouts and types. The rest of the package sees NCHW tensors."""

import contextlib
import sys
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

ChannelAxis = int | Literal["auto"] | None
MOST_CHANNELS_GUESSED = 4


def _cupy_of(array: Any) -> Any:
    """The CuPy module if `array` is one of its arrays, and None otherwise."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy is not None and isinstance(array, cupy.ndarray) else None


def on_stream_of(array: Any) -> contextlib.AbstractContextManager[Any]:
    """For a CuPy array, torch works on CuPy's current stream, so neither reuses memory that the other still needs."""
    cupy = _cupy_of(array)
    if cupy is None:
        return contextlib.nullcontext()
    index = array.device.id
    handle = cupy.cuda.get_current_stream(index).ptr
    # The handles of the default streams are not addresses, and those streams wait for each other.
    stream = torch.cuda.ExternalStream(handle, index) if handle > 2 else torch.cuda.default_stream(index)
    return torch.cuda.stream(stream)


def is_lazy(array: Any) -> bool:
    dask = sys.modules.get("dask.array")
    return dask is not None and isinstance(array, dask.Array)


def as_tensor(array: Any, name: str) -> Tensor:
    """Real numbers as a tensor, sharing their memory where torch can. Never write to it."""
    if _cupy_of(array):
        array = torch.from_dlpack(array if min(array.strides, default=0) >= 0 else array.copy())
    if isinstance(array, Tensor):
        if array.is_complex():
            raise ValueError(f"{name} is {array.dtype}; pass real numbers")
        return array
    if np.ma.is_masked(array):
        raise ValueError(f"{name} has {np.ma.count_masked(array)} masked values; fill them in first")
    values = np.asarray(array)
    if values.dtype.kind not in "biuf":
        what = f"the text {array!r}" if isinstance(array, str) else f"a {type(array).__name__} of {values.dtype}"
        raise ValueError(f"{name} is {what}; pass an array of real numbers")
    dtype = np.dtype(f"{values.dtype.kind}{min(values.itemsize, 8)}")  # native order, and no long double
    if (
        dtype != values.dtype
        or not values.flags.aligned
        or any(stride < 0 or stride % dtype.itemsize for stride in values.strides)
    ):
        values = values.astype(dtype, order="C")
    return torch.from_numpy(values) if values.flags.writeable else torch.from_numpy(values.copy())


def as_torch_dtype(dtype: Any) -> torch.dtype:
    """A torch or NumPy type, or the name of one."""
    try:
        result = dtype if isinstance(dtype, torch.dtype) else getattr(torch, np.dtype(dtype).name)
    except (TypeError, AttributeError):
        result = None
    if result is None or result.is_complex or result == torch.bool:
        raise ValueError(f"dtype is {dtype!r}; pass a float or integer type, such as 'float32' or 'uint16'")
    return result


def convert(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Floats as `dtype`: rounded and clipped for an integer type. It may overwrite `values`."""
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        values = values if limits.bits <= 16 else values.double()
        values = values.round_().clamp_(limits.min, min(float(limits.max), np.nextafter(limits.max + 1.0, 0)))
    return values.to(dtype)


@dataclass(frozen=True)
class Images:
    """A user's array, and how it was read."""

    original: Any
    tensor: Tensor  # in the user's order of axes
    channel_axis: int | None
    colour: bool  # three channels that belong together, not independent planes
    alpha: bool

    @classmethod
    def read(cls, image: Any, channel_axis: ChannelAxis) -> "Images":
        tensor = as_tensor(image, "image").detach()
        if tensor.numel() == 0:
            raise ValueError(f"image is empty, of shape {tuple(tensor.shape)}; pass at least one pixel")
        axis = _find_channel_axis(tensor.shape, channel_axis, isinstance(image, Tensor))
        channels = 1 if axis is None or channel_axis is None else tensor.shape[axis]
        alpha = channels == 4 and tensor.dtype == torch.uint8
        return cls(image, tensor, axis, colour=channels == 3 or alpha, alpha=alpha)

    def planes(self, tensor: Tensor) -> Tensor:
        """An NCHW view of a tensor of this shape, without the alpha channel."""
        tensor = tensor.unsqueeze(-3) if self.channel_axis is None else tensor.movedim(self.channel_axis, -3)
        return tensor[(None,) * (4 - tensor.ndim)][:, : 3 if self.alpha else None]

    def pictures(self, planes: Tensor) -> Tensor:
        """(N, C, ...) as the pictures that are solved alone: itself for colour, and (N·C, 1, ...) otherwise."""
        return planes if self.colour else planes.flatten(0, 1)[:, None]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of a value for each image, or for each plane where the planes are independent."""
        images, channels = self.planes(self.tensor).shape[:2]
        has_channels = self.channel_axis is not None
        return (images,) * (self.tensor.ndim - has_channels - 2) + (channels,) * (has_channels and not self.colour)

    def new_output(self, dtype: torch.dtype | None) -> Tensor:
        """An array for the result, with the alpha channel already in it."""
        if dtype is None:  # sharpening raises peaks past the top of an integer type
            keeps = self.tensor.is_floating_point() or self.tensor.dtype == torch.uint8
            dtype = self.tensor.dtype if keeps else torch.float32
        elif dtype == torch.bfloat16 and not isinstance(self.original, Tensor):
            raise ValueError("dtype is bfloat16, which only torch has; pass a tensor, or use 'float32'")
        output = torch.empty(self.tensor.shape, dtype=dtype, device=self.tensor.device)
        if self.alpha and self.channel_axis is not None:
            output.select(self.channel_axis, 3).copy_(self.tensor.select(self.channel_axis, 3))
        return output

    def finish(self, output: Tensor, pictures: Tensor) -> Tensor:
        """`output`, with `pictures` in it: those are a view of it already, except for independent planes in NHWC."""
        if pictures.data_ptr() != output.data_ptr():
            planes = self.planes(output)
            planes.copy_(pictures.view(planes.shape))
        return output

    def export(self, tensor: Tensor) -> Any:
        """A tensor as the kind of array that the user passed, on the same device."""
        tensor = tensor.to(self.tensor.device)
        if isinstance(self.original, Tensor):
            return tensor
        cupy = _cupy_of(self.original)
        if cupy is None:
            return tensor.numpy()[()]
        # The work is on CuPy's stream already. Torch refuses to be told of that one if it is the per-thread stream.
        with self.original.device, cupy.cuda.Stream.null:
            return cupy.from_dlpack(tensor)


def _find_channel_axis(shape: torch.Size, given: ChannelAxis, channels_first: bool) -> int | None:
    rank = len(shape)
    if rank not in (2, 3, 4):
        layouts = "HW, CHW or NCHW" if channels_first else "HW, HWC, NHW or NHWC"
        raise ValueError(f"image has shape {tuple(shape)}, which fits no layout; pass {layouts}")
    if given is not None and given != "auto":
        if not isinstance(given, int | np.integer) or rank == 2 or not -rank <= given < rank:
            raise ValueError(
                f"channel_axis is {given!r}, but the image has shape {tuple(shape)}; "
                "pass its channels' axis, 'auto' or None"
            )
        return given % rank
    if rank == 2:
        return None
    if channels_first:
        return rank - 3
    if shape[-1] <= MOST_CHANNELS_GUESSED:
        return rank - 1
    if rank == 3:
        return None
    return 3 if given == "auto" else 1
