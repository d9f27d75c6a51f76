# SPDX-License-Identifier: Apache-2.0
"""Where an object's bytes lie. No framework is imported: one that made the object is loaded."""

from __future__ import annotations

import functools
import math
import re
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from . import _native
from ._errors import refusal
from ._streams import handle_of

_DLPACK_HOSTS = (1, 3, 11)  # plain, and pinned by CUDA or ROCm
_DLPACK_READ_ONLY, _DLPACK_COPIED, _DLPACK_PADDED = 1, 2, 4
_DLPACK_TYPES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_LETTERS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_FORMATS = {"bhilqn": "int", "BHILQNc": "uint", "efd": "float"}


@dataclass
class Memory:
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes; None if contiguous
    itemsize: int
    dtype: str
    readonly: bool
    owner: object  # keeps the bytes where they are
    on_device: bool | None = False  # None if the object does not say
    # From the GPU's index to a function that gives the framework's current stream there. Arrays
    # that share the function are asked once a request.
    streams: Callable[[int], Callable[[], int | None]] | None = None
    framework: bool = False  # that function needs only the framework, not this object
    # Gives the GPU that may be copying to or from this host memory. Asking costs a driver call.
    pinned_for: Callable[[], int | None] | None = None
    tensor: object = None  # PyTorch's, which holding does not keep in place

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def axis_order(self) -> tuple[int, ...] | None:
        """Its axes from the longest stride down: () if C-contiguous, None if it has gaps."""
        if self.strides is None or 0 in self.shape:
            return ()
        axes = [axis for axis, size in enumerate(self.shape) if size > 1]
        order = sorted(axes, key=self.strides.__getitem__, reverse=True)
        step = self.itemsize
        for axis in reversed(order):
            if self.strides[axis] != step:
                return None
            step *= self.shape[axis]
        return () if order == axes else tuple(order)

    def require_contiguous(self) -> Memory:
        if self.axis_order != ():
            raise refusal(
                f"the array is not contiguous: its shape is {self.shape}, and its strides are"
                f" {self.strides} bytes. Pass its base with segments. A contiguous copy serves only"
                " as the source of a put; after a get into a copy, copy that back into the array"
            )
        return self


def _is_instance(source: object, module: str, name: str) -> bool:
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def _in_bytes(strides: Sequence[int], itemsize: int) -> tuple[int, ...]:
    return tuple([stride * itemsize for stride in strides])


def _record_name(dtype: Any) -> str:
    """NumPy's own spellings include what its comparison ignores, such as metadata."""
    if dtype.subdtype:
        return f"{_record_name(dtype.base)}{list(dtype.shape)}"
    if dtype.names is None:
        return str(dtype.str if dtype.byteorder == ">" else dtype.name)
    fields = [
        f"{name!r}: {_record_name(dtype[name])} at {dtype.fields[name][1]}" for name in dtype.names
    ]
    return f"void{8 * dtype.itemsize} {{{', '.join(fields)}}}"


def _type_name(source: Any, otherwise: str) -> str:
    """NumPy's names, which also cover the types that the protocols cannot spell."""
    dtype: Any = getattr(source, "dtype", None)
    if isinstance(getattr(dtype, "names", None), tuple):  # its name gives only its size
        return _record_name(dtype)
    name = getattr(dtype, "name", None)
    return name if isinstance(name, str) else otherwise


@functools.lru_cache(maxsize=None)
def _torch_streams(kind: str, index: int) -> Callable[[], int]:
    torch = sys.modules["torch"]
    # The public call takes microseconds.
    if kind == "cuda" and hasattr(torch._C, "_cuda_getCurrentRawStream"):
        return functools.partial(torch._C._cuda_getCurrentRawStream, index)
    return lambda: handle_of(getattr(torch, kind).current_stream(index))


def _from_torch(tensor: Any) -> Memory:
    """DLPack would refuse tensors that need gradients, and some types and devices."""
    torch, kind = sys.modules["torch"], tensor.device.type
    if kind == "meta" or tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise refusal("a meta, sparse, nested or quantized tensor is not one plain array")
    if tensor.is_conj() or tensor.is_neg():
        raise refusal("the tensor's values are not in its memory: resolve_conj(), resolve_neg()")
    address, itemsize = tensor.data_ptr(), tensor.element_size()
    if not address and tensor.numel():
        raise refusal(f"this {type(tensor).__name__} has no memory of its own")

    def pinned_for() -> int | None:
        pinned = torch.cuda.is_initialized() and tensor.is_pinned()
        return int(torch.cuda.current_device()) if pinned else None

    return Memory(
        address,
        tuple(tensor.shape),
        None if tensor.is_contiguous() else _in_bytes(tensor.stride(), itemsize),
        itemsize,
        str(tensor.dtype).removeprefix("torch."),
        readonly=False,
        owner=tensor,
        on_device=kind != "cpu",
        streams=functools.partial(_torch_streams, "cuda" if kind == "cpu" else kind),
        framework=True,
        pinned_for=pinned_for,
        tensor=tensor,
    )


@functools.lru_cache(maxsize=None)
def _cupy_streams(index: int) -> Callable[[], int]:
    cuda = sys.modules["cupy"].cuda

    def current() -> int:
        if cuda.runtime.getDevice() == index:
            return int(cuda.get_current_stream().ptr)
        with cuda.Device(index):
            return int(cuda.get_current_stream().ptr)

    return current


def _from_cupy(array: Any) -> Memory:
    where = (array.data.ptr, array.shape, array.strides, array.itemsize, _type_name(array, ""))
    return Memory(*where, False, array, on_device=True, streams=_cupy_streams, framework=True)


def _from_interface(source: Any, interface: dict[str, Any]) -> Memory:
    """NumPy's array interface, or CUDA's."""
    parts = re.match(r"([<>|=])([A-Za-z])(\d*)", interface["typestr"])
    if not parts or parts[2] == "O" or getattr(getattr(source, "dtype", None), "hasobject", False):
        raise refusal(f"an array of {interface['typestr']!r} holds references, not plain bytes")
    if interface.get("mask") is not None:
        raise refusal("a masked array is not one plain array")
    order, letter, size = parts.groups()
    itemsize = int(size) * (4 if letter == "U" else 1)
    name = f"{_LETTERS[letter]}{8 * itemsize}" if letter in _LETTERS else interface["typestr"]
    if letter == "V":
        name = str(interface.get("descr", name))
    dtype = interface["typestr"] if order == ">" else _type_name(source, name)
    address, readonly = interface["data"]
    shape = tuple(interface["shape"])
    return Memory(address, shape, interface.get("strides"), itemsize, dtype, readonly, source)


def _from_numpy(array: Any) -> Memory:
    memory = _from_interface(array, array.__array_interface__)
    # Even with refcheck=False, NumPy does not resize an array that has a weak reference.
    memory.owner = (array, weakref.ref(array))
    base = array.base
    while _is_instance(base, "numpy", "ndarray"):
        base = base.base
    if _is_instance(base, "torch", "Tensor"):
        memory.tensor = base
    return memory


def _from_cuda_interface(source: Any, interface: dict[str, Any]) -> Memory:
    def current() -> int | None:
        # Before version 3 there was no way to say, and everyone meant the default stream.
        now = source.__cuda_array_interface__
        stream: int | None = now.get("stream") if now.get("version", 0) >= 3 else 0
        return stream

    memory = _from_interface(source, interface)
    memory.on_device, memory.streams = None, lambda _: current
    return memory


def _export(source: Any) -> object:
    try:
        return source.__dlpack__(max_version=(1, 1), copy=False)
    except TypeError:
        return source.__dlpack__()


def _from_dlpack(source: Any) -> Memory:
    def current() -> int:
        """An export makes the default stream wait for the framework's own."""
        _export(source)
        return 0

    try:
        capsule = _export(source)
    except BufferError as error:
        raise refusal(f"this {type(source).__name__} will not show its memory: {error}") from error
    address, device, flags, code, bits, lanes, shape, strides = _native.read_dlpack(capsule)
    if flags & _DLPACK_COPIED:
        raise refusal(f"this {type(source).__name__} shows only a copy of its memory")
    if bits * lanes % 8 and not flags & _DLPACK_PADDED:
        raise refusal(f"elements of {bits} bits share bytes: pass a view as uint8")
    itemsize = (bits * lanes + 7) // 8
    name = "bool" if code == 6 else f"{_DLPACK_TYPES.get(code, f'type{code}_')}{bits}"
    return Memory(
        address,
        shape,
        _in_bytes(strides, itemsize) or None,
        itemsize,
        _type_name(source, name if lanes == 1 else f"{name}x{lanes}"),
        readonly=bool(flags & _DLPACK_READ_ONLY),
        owner=(source, capsule),
        on_device=device not in _DLPACK_HOSTS,
        streams=lambda _: current,
    )


def _from_jax(array: Any) -> Memory:
    """It never changes once it is ready, so it needs no stream."""
    memory = _from_dlpack(array.block_until_ready())
    memory.readonly, memory.streams = True, None
    return memory


def _from_buffer(view: memoryview) -> Memory:
    """The view stops its object from moving the bytes, as a bytearray that grows would."""
    if "O" in re.sub(":[^:]*:", "", view.format):
        raise refusal("a buffer of objects holds references, not plain bytes")
    letter = view.format.lstrip("@=<")
    kinds = [kind for letters, kind in _FORMATS.items() if len(letter) == 1 and letter in letters]
    dtype = f"{kinds[0]}{8 * view.itemsize}" if kinds else "bool" if letter == "?" else view.format
    address = _native.address_of(view) if view.c_contiguous else 0
    shape = view.shape or ()
    return Memory(address, shape, view.strides, view.itemsize, dtype, view.readonly, view)


class Addressed:
    """gpuwire's own objects that stand for memory."""

    _memory: Memory


def describe(source: Any) -> Memory | None:
    """None if the object has none of the protocols."""
    if isinstance(source, Addressed):
        return source._memory
    if _is_instance(source, "torch", "Tensor"):
        return _from_torch(source)
    if _is_instance(source, "numpy", "ndarray"):
        return _from_numpy(source)
    if _is_instance(source, "cupy", "ndarray"):
        return _from_cupy(source)
    if _is_instance(source, "jax", "Array"):
        return _from_jax(source)
    if hasattr(source, "__dlpack__"):
        return _from_dlpack(source)
    if (interface := getattr(source, "__cuda_array_interface__", None)) is not None:
        return _from_cuda_interface(source, interface)
    try:
        view = memoryview(source)
    except TypeError:
        return None
    return _from_buffer(view)


def _memory_of(source: object) -> Memory:
    if (memory := describe(source)) is None:
        raise TypeError(
            f"a {type(source).__name__} has no DLPack, CUDA array interface or buffer protocol"
        )
    return memory


def contiguous_memory(source: object) -> Memory:
    return _memory_of(source).require_contiguous()


def dense_memory(source: object) -> tuple[Memory, tuple[int, ...]]:
    """One run of bytes with its axes in any order, as channels_last is; and that order."""
    memory = _memory_of(source)
    order = memory.axis_order
    return (memory.require_contiguous(), ()) if order is None else (memory, order)
