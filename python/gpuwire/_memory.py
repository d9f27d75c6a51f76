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
from typing import Any, NamedTuple

from . import _native
from ._blocks import row_major_strides
from ._errors import refusal
from ._streams import handle_of

_DLPACK_HOSTS = (1, 3, 11)  # plain, and pinned by CUDA or ROCm
_DLPACK_READ_ONLY, _DLPACK_COPIED, _DLPACK_PADDED = 1, 2, 4
_DLPACK_TYPES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_LETTERS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_FORMATS = {"bhilqn": "int", "BHILQNc": "uint", "efd": "float"}


class Form(NamedTuple):
    """How an array's elements lie, wherever it starts."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes; 0 along an axis of one element
    itemsize: int
    dtype: str
    nbytes: int
    low: int  # from the first element to the lowest byte: 0 or less
    high: int  # and to the end of the highest
    dense: bool  # one run of bytes, with the axes in any order, as channels_last is
    contiguous: bool
    repeats: bool  # two elements are the same memory, as after expand()


@functools.lru_cache(maxsize=4096)
def form_of(
    shape: tuple[int, ...], strides: tuple[int, ...] | None, itemsize: int, dtype: str
) -> Form:
    """A model has many tensors but few forms. Without strides it is contiguous."""
    nbytes = math.prod(shape) * itemsize
    usual = row_major_strides(shape, itemsize)
    given, usual = (
        tuple([stride if size > 1 and nbytes else 0 for size, stride in zip(shape, each)])
        for each in (strides or usual, usual)
    )
    reaches = [(size - 1) * stride for size, stride in zip(shape, given)]
    low = sum(reach for reach in reaches if reach < 0)
    high = sum(reach for reach in reaches if reach > 0) + itemsize if nbytes else 0
    step, dense = itemsize, True
    for stride, size in sorted(zip(map(abs, given), shape)):
        dense &= size == 1 or stride == step
        step *= size
    repeats = high - low < nbytes or (
        nbytes > 0 and any(size > 1 and not stride for size, stride in zip(shape, given))
    )
    return Form(shape, given, itemsize, dtype, nbytes, low, high, dense, given == usual, repeats)


@dataclass
class Memory:
    address: int  # of its first element
    form: Form
    readonly: bool
    owner: object  # keeps the bytes where they are
    on_device: bool | None = False  # None if the object does not say
    # From the GPU's index to a function that gives the framework's current stream there. Arrays
    # that share the function are asked once a request.
    streams: Callable[[int], Callable[[], int | None]] | None = None
    framework: bool = False  # that function needs only the framework, not this object
    tensor: object = None  # PyTorch's, which holding does not keep in place

    def require_contiguous(self) -> Memory:
        if not self.form.contiguous:
            raise refusal(
                f"the array is not contiguous: its shape is {self.form.shape}, and its strides are"
                f" {self.form.strides} bytes. A region is plain bytes: put the array in a set of"
                " tensors, or pass its base or storage with segments or blocks"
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


@functools.lru_cache(maxsize=None)
def _torch_streams_of(kind: str) -> Callable[[int], Callable[[], int]]:
    return functools.partial(_torch_streams, "cuda" if kind == "cpu" else kind)


@functools.lru_cache(maxsize=4096)
def _torch_form(shape: Any, strides: tuple[int, ...], dtype: Any, itemsize: int) -> Form:
    name = str(dtype).removeprefix("torch.")
    return form_of(tuple(shape), _in_bytes(strides, itemsize), itemsize, name)


def torch_form(tensor: Any) -> Form:
    return _torch_form(tensor.shape, tensor.stride(), tensor.dtype, tensor.element_size())


def _from_torch(tensor: Any) -> Memory:
    """DLPack would refuse tensors that need gradients, and some types and devices."""
    torch, kind = sys.modules["torch"], "cuda" if tensor.is_cuda else tensor.device.type
    if kind == "meta" or tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise refusal("a meta, sparse, nested or quantized tensor is not one plain array")
    if tensor.is_conj() or tensor.is_neg():
        raise refusal("the tensor's values are not in its memory: resolve_conj(), resolve_neg()")
    address = tensor.data_ptr()
    if not address and tensor.numel():
        raise refusal(f"this {type(tensor).__name__} has no memory of its own")
    form = torch_form(tensor)
    return Memory(
        address, form, False, tensor, kind != "cpu", _torch_streams_of(kind), True, tensor
    )


def _from_storage(storage: Any) -> Memory:
    torch = sys.modules["torch"]
    untyped = getattr(storage, "_untyped_storage", storage)
    return _from_torch(torch.empty(0, dtype=torch.uint8, device=untyped.device).set_(untyped))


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
    form = form_of(array.shape, array.strides, array.itemsize, _type_name(array, ""))
    return Memory(
        array.data.ptr, form, False, array, on_device=True, streams=_cupy_streams, framework=True
    )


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
    shape, strides = tuple(interface["shape"]), tuple(interface.get("strides") or ())
    return Memory(address, form_of(shape, strides, itemsize, dtype), readonly, source)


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
    dtype = _type_name(source, name if lanes == 1 else f"{name}x{lanes}")
    return Memory(
        address,
        form_of(shape, _in_bytes(strides, itemsize), itemsize, dtype),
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
    form = form_of(view.shape or (), view.strides, view.itemsize, dtype)
    return Memory(address, form, view.readonly, view)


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
    if any(_is_instance(source, "torch", name) for name in ("UntypedStorage", "TypedStorage")):
        return _from_storage(source)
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


def strided_memory(source: object) -> Memory:
    if (memory := describe(source)) is None:
        raise TypeError(
            f"the type {type(source).__name__} has no DLPack, CUDA array interface or buffer protocol"
        )
    # The stable ABI of Python 3.9 gives no address for a memoryview with gaps.
    return memory if memory.address else memory.require_contiguous()


def contiguous_memory(source: object) -> Memory:
    return strided_memory(source).require_contiguous()
