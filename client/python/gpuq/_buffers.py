"""Markers, which say what a job does with an array, and residents."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._errors import Interrupted, Invalid, TooLarge
from ._expectation import CompareFunction, Comparison, Expectation, expectation_for
from ._layouts import read_layout, write_layout
from ._session import Session
from ._tensors import CUDA, CudaArray, Tensor, adopt, code_of, to_numpy
from ._waiting import interruptibly

Array = NDArray[Any]
Shape = int | Sequence[int]

# gpuq_type, by NumPy's name; bfloat16 is that of ml_dtypes.
TYPES = {
    "float32": 1, "float64": 2, "float16": 3, "bfloat16": 4, "int32": 5, "int64": 6, "int8": 9,
    "bool": 9, "uint8": 10, "int16": 11, "uint16": 12, "uint32": 13, "uint64": 14,
}  # fmt: skip
_MORE_TYPES = {"float8_e4m3fn": 7, "float8_e5m2": 8, "complex64": 1, "complex128": 2}
_DEFAULT_TOLERANCE = -1.0
_usable_dtypes: set[np.dtype[Any]] = set()


class _TypeCodes(dict[type, int]):
    """The gpuq_type of each class of scalar that has been seen, or 0. The extension reads it."""

    def __missing__(self, cls: type) -> int:
        is_number = issubclass(cls, np.generic) and not issubclass(cls, np.flexible)
        self[cls] = (TYPES | _MORE_TYPES).get(np.dtype(cls).name, 0) if is_number else 0
        return self[cls]


_type_codes = _TypeCodes()
_native.use_type_codes(_type_codes)


def _is_native(dtype: np.dtype[Any]) -> bool:
    """NumPy's own `isnative` does not look into a field that is an array."""
    base = dtype.base
    return base.isnative and all(_is_native(base[name]) for name in base.names or ())


def check_unmasked(array: object, what: str) -> None:
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{what} has a mask, which a GPU would ignore; pass a.filled(value)")


def check_dtype(dtype: np.dtype[Any], what: str) -> None:
    if dtype.hasobject:
        raise TypeError(f"{what} holds Python objects; convert it with .astype(np.float32) or such")
    if not _is_native(dtype):
        raise Invalid(
            f"{what} is in another machine's byte order; "
            "convert it with a.astype(a.dtype.newbyteorder('='))"
        )
    if dtype.names is None:
        _usable_dtypes.add(dtype)


def check_array(array: object, what: str, written: bool) -> Array:
    """Returns it as the package keeps it. A `CudaArray` stands in for a NumPy array."""
    if type(array) is not np.ndarray:
        if isinstance(array, Resident):
            raise TypeError(f"{what} takes an array, not a resident")
        array = adopt(array)
        if isinstance(array, CudaArray):
            if written and not array.writable:
                raise Invalid(f"the array for {what} is read-only; write a resident instead")
            return cast(Array, array)
        if not isinstance(array, np.ndarray):
            raise TypeError(
                f"{what} takes a NumPy array or a DLPack one, not {type(array).__name__}; "
                "make one with np.asarray(value, dtype)"
            )
        check_unmasked(array, f"the array for {what}")
    flags = array.flags
    if not flags.c_contiguous:
        fix = "np.ascontiguousarray(a)" + (", and read the result from that" if written else "")
        if flags.f_contiguous:
            fix += "; or, if the kernel expects column-major order, a.T"
        raise Invalid(f"the array for {what} is not C-contiguous; pass {fix}")
    if written and not flags.writeable:
        raise Invalid(f"the array for {what} is read-only; pass a.copy()")
    if array.dtype not in _usable_dtypes:
        check_dtype(array.dtype, f"the array for {what}")
    return array


class Shaped:
    """Something with a shape and a type, whose data may not be in this process."""

    def __init__(self, shape: Shape, dtype: DTypeLike) -> None:
        sizes = shape if isinstance(shape, Sequence) else [shape]
        self.shape = tuple(map(operator.index, sizes))
        self.dtype = np.dtype(dtype)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        check_dtype(self.dtype, "the dtype")
        if any(size < 0 for size in self.shape):
            raise Invalid(f"a shape has no negative sizes; got {self.shape}")


class Resident(Shaped):
    """An array that stays on the GPUs between jobs, from `Client.resident` or `Client.upload`.

    A job reads it as `In(resident)` and writes it as `InOut(resident)`.
    """

    def __init__(
        self,
        client: Session,
        shape: Shape,
        dtype: DTypeLike,
        device: str | None = None,
        name: str | None = None,
        *,
        _is_draft: bool = False,
    ) -> None:
        super().__init__(shape, dtype)
        self._client, self.name = client, name
        self._capsule: object | None
        note = None if name is None else write_layout(self.shape, self.dtype)
        self._capsule, self.device, _, _ = interruptibly(
            client._connection.resident, self.nbytes, device, name, note, _is_draft
        )

    @classmethod
    def _open(cls, client: Session, name: str) -> Resident:
        self = cls.__new__(cls)
        self._client, self.name = client, name
        self._capsule, self.device, size_bytes, note = interruptibly(
            client._connection.open_resident, name
        )
        Shaped.__init__(self, *read_layout(note, size_bytes))
        return self

    @property
    def _handle(self) -> object:
        self._client._abandoned.wait()
        if (capsule := self._capsule) is None:
            raise Invalid("the resident has been freed")
        return capsule

    def _check_range(self, array: Array, start: int) -> None:
        if array.dtype != self.dtype:
            raise Invalid(f"the resident is {self.dtype}, but the array is {array.dtype}")
        if not 0 <= start <= math.prod(self.shape) - array.size:
            raise Invalid(f"{array.size} elements from {start} do not fit in {self.shape}")

    def _copy(self, array: Array, start: int, inwards: bool) -> None:
        """Within the GPU, to or from a CUDA array."""
        ours, theirs = (InOut(self), In(array)) if inwards else (In(self), Out(array))
        ends = [(ours, start * self.dtype.itemsize), (theirs, 0)]
        to, source = ends if inwards else ends[::-1]
        task = _native.Task(self._client._connection, False, None)
        task.copy(*to, *source, array.nbytes)
        self._client._run(task)

    def upload(self, array: Array | Tensor, start: int = 0) -> None:
        """Overwrites its elements from `start`, after the jobs already submitted on it."""
        array = check_array(array, "upload", False)
        self._check_range(array, start)
        if isinstance(array, CudaArray):
            # Only the library's own upload, below, mends a damaged resident.
            with contextlib.suppress(Interrupted):
                return self._copy(array, start, inwards=True)
        offset_bytes = start * self.dtype.itemsize
        return self._client._abandoned.call(
            _native.upload, self._handle, offset_bytes, np.asarray(array)
        )

    def download(self, out: Any = None, start: int = 0) -> Any:
        """Fills `out` from element `start`, after the jobs already submitted on it."""
        if out is None:
            shape = max(math.prod(self.shape) - start, 0) if start else self.shape
            out = np.empty(shape, self.dtype)
        array = check_array(out, "download", True)
        self._check_range(array, start)
        if isinstance(array, CudaArray):
            self._copy(array, start, inwards=False)
        else:
            self._download(array, start)
        return out

    def _download(self, array: Array, start: int) -> None:
        """In one job, or in halves if that is past the quota of pinned memory. Other connections'
        writers could come between the halves of a named resident."""
        task = _native.Task(self._client._connection, False, None)
        task.download(In(self), start * self.dtype.itemsize, array)
        try:
            self._client._run(task)
        except TooLarge:
            if self.name is not None or array.size < 2:
                raise
            elements, half = array.reshape(-1), array.size // 2
            self._download(elements[:half], start)
            self._download(elements[half:], start + half)

    def _publish(self) -> None:
        interruptibly(_native.publish, self._handle)

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, interruptibly(_native.map, self._handle)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Shares the memory, as with `torch.from_dlpack(resident)`, once the jobs that write it
        have ended. From then on the tensor is the program's whenever no job on the resident is
        outstanding. It stays valid after the resident is freed."""
        element, device = code_of(self.dtype), self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != device):
            raise BufferError("a resident is only shared, on its own GPU; download() copies it")
        self.download(np.empty(0, self.dtype))
        versioned = max_version is not None and max_version[0] >= 1
        return _native.dlpack_make(self._handle, element, self.shape, versioned)

    def recover(self) -> None:
        """Once its jobs have ended, clears the damage left by writers that never touched it. It is
        then as the last good writer left it. Raises `Interrupted` if that cannot be known."""
        self._client._abandoned.call(_native.recover, self._handle)

    def free(self) -> None:
        """Gives back the memory, once the jobs that use it have ended. So does dropping it. A named
        resident stays until `Client.remove_resident`."""
        self._capsule = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("a resident belongs to one connection and cannot be pickled; use an array")

    def __repr__(self) -> str:
        return f"<gpuq.Resident {self.dtype}{list(self.shape)} on {self.device}>"


class Buffer:
    """One buffer of a job. Steps that are given the same marker share the buffer."""

    # The extension reads these three. It calls _attach() if the marker is more than its arrays.
    _source: Array | None = None
    _destination: Array | None = None
    _special = False

    _resident: Resident | None = None
    _expectation: Expectation | None = None
    _comparison: Comparison | None = None
    # Those that were given with no answer, which a sweep may supply.
    _tolerances: tuple[float | None, float | None, bool] = (None, None, False)
    _mirrors: tuple[Resident | None, Resident | None] | None = None  # of the source and the answer

    @property
    def _data(self) -> Array | Shaped:
        data = self._source if self._source is not None else self._destination
        return data if data is not None else self._resident  # type: ignore[return-value]

    def at(self, offset_bytes: int) -> Address:
        """An address inside the buffer."""
        return Address(self, offset_bytes)

    def _attach(self, task: _native.Task) -> None:
        if self._resident is not None:
            task.resident(self, self._resident._handle, isinstance(self, InOut))
            task.type(self, _type_codes[self._resident.dtype.type])
        if self._expectation is not None:
            _, values, rtol, atol, equal_nan = self._expectation
            rtol, atol = (_DEFAULT_TOLERANCE if bound is None else bound for bound in (rtol, atol))
            task.expect(self, _type_codes[values.dtype.type], values, rtol, atol, equal_nan)
        if self._comparison is not None and self._destination is not None:
            task.verify(functools.partial(self._comparison.apply, self._destination))
        if self._mirrors is not None:
            task.mirror(self, *(each and each._handle for each in self._mirrors))

    def _expect(
        self,
        values: ArrayLike | None,
        rtol: float | None,
        atol: float | None,
        equal_nan: bool,
        compare: CompareFunction | None,
    ) -> None:
        if (array := self._destination) is None:
            raise Invalid("only an array can have expected values; download the resident instead")
        if isinstance(array, CudaArray):  # only its shape and type are wanted
            array = np.broadcast_to(np.empty((), array.dtype), array.shape)
        if compare is None:
            self._expectation = expectation_for(
                array, to_numpy(values), rtol, atol, equal_nan, copy=True
            )
        elif not callable(compare):
            raise TypeError("compare is a function of the output and the expected values")
        elif rtol is not None or atol is not None or equal_nan:
            raise Invalid(
                "compare takes the place of rtol, atol and equal_nan; give one or the other"
            )
        else:
            self._comparison = Comparison(
                compare, None if values is None else to_numpy(values).copy()
            )
        self._special = True

    def __repr__(self) -> str:
        return f"gpuq.{type(self).__name__}({self._data.dtype}{list(self._data.shape)})"


class In(Buffer):
    """An array, or a resident, that the job reads. It must not change until the job ends."""

    def __init__(self, array: Array | Tensor | Resident) -> None:
        if isinstance(array, Resident):
            self._resident, self._special = array, True
        else:
            self._source = check_array(array, "In", False)


class Out(Buffer):
    """An array that the job fills. The buffer starts as zeros.

    With `expect`, the job fails unless |actual - expect| <= atol + rtol |expect| throughout. With
    `compare`, it fails if `compare(actual, expect)` raises, or returns False or a reason.
    """

    def __init__(
        self,
        array: Array | Tensor,
        *,
        expect: ArrayLike | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        equal_nan: bool = False,
        compare: CompareFunction | None = None,
    ) -> None:
        if isinstance(array, Resident):
            raise TypeError("a resident keeps its contents, so a job writes it as InOut(resident)")
        self._destination = check_array(array, "Out", True)
        if expect is not None or compare is not None:
            self._expect(expect, rtol, atol, equal_nan, compare)
        elif rtol is not None or atol is not None or equal_nan:
            self._tolerances = rtol, atol, equal_nan


class InOut(Buffer):
    """An array, or a resident, that the job changes. With `to`, the result goes there instead."""

    def __init__(
        self,
        array: Array | Tensor | Resident,
        to: Array | Tensor | None = None,
        *,
        expect: ArrayLike | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        equal_nan: bool = False,
        compare: CompareFunction | None = None,
    ) -> None:
        if isinstance(array, Resident):
            if to is not None:
                raise Invalid("a resident is changed in place; download it afterwards")
            self._resident, self._special = array, True
        elif to is None:
            self._source = self._destination = check_array(array, "InOut", True)
        else:
            array, to = check_array(array, "InOut", False), check_array(to, "InOut's `to`", True)
            if to.nbytes != array.nbytes:
                raise Invalid(f"InOut's array has {array.nbytes} bytes, but `to` has {to.nbytes}")
            self._source, self._destination = array, to
        if expect is not None or compare is not None:
            self._expect(expect, rtol, atol, equal_nan, compare)
        elif rtol is not None or atol is not None or equal_nan:
            self._tolerances = rtol, atol, equal_nan


class Scratch(Buffer, Shaped):
    """Memory that starts as zeros and is dropped when the job ends."""

    _special = True

    def __init__(self, shape: Shape, dtype: DTypeLike = np.uint8) -> None:
        Shaped.__init__(self, shape, dtype)

    @property
    def _data(self) -> Shaped:
        return self

    def _attach(self, task: _native.Task) -> None:
        task.scratch(self, self.nbytes)
        task.type(self, _type_codes[self.dtype.type])


class Compound:
    """An argument that holds the addresses of buffers."""

    def _buffers(self) -> list[Buffer]:
        raise NotImplementedError

    def _bind(self, task: _native.Task, index: int) -> None:
        raise NotImplementedError


class Address(Compound):
    """A buffer and an offset into it, from `Buffer.at`."""

    def __init__(self, buffer: Buffer, offset_bytes: int) -> None:
        if not 0 <= offset_bytes <= buffer._data.nbytes:
            raise Invalid(f"byte {offset_bytes} is outside a buffer of {buffer._data.nbytes}")
        self.buffer = buffer
        self.offset_bytes = offset_bytes

    def _buffers(self) -> list[Buffer]:
        return [self.buffer]

    def _bind(self, task: _native.Task, index: int) -> None:
        task.structure(index, bytes(8))
        task.address(index, 0, self.buffer, self.offset_bytes)


def address_of(place: Buffer | Address) -> Address:
    if not isinstance(place, Buffer | Address):
        raise TypeError(f"expected In, Out, InOut or Scratch, not {type(place).__name__}")
    return place.at(0) if isinstance(place, Buffer) else place
