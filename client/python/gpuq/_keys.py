"""A variant's key in a journal: the SHA-256 of a description of all that decides its row.

The description is a stored format. Any change to what it says of an existing job orphans users'
journals, so something new may appear in it only when it is not at its default.
"""

from __future__ import annotations

import hashlib
import json
import operator
import os
from typing import Any

import numpy as np

from . import _native
from ._arguments import Struct, TensorMap, _Scalar
from ._buffers import Address, Array, Buffer, In, InOut, Out, Resident, Scratch, address_of
from ._builtins import REDUCTIONS, Compare, Eigh, Matmul, Reduce, _View
from ._client import Client
from ._errors import Invalid
from ._job import DEFAULT_WARMUP, Copy, Dimensions, Job, Launch, Step, SymbolStep, milliseconds
from ._modules import Module, Source
from ._session import Loadable
from ._triton import TritonFunction, TritonLaunch, _TritonModule

_KINDS = {In: "in", Out: "out", InOut: "inout", Scratch: "scratch"}
_MOST_DIGESTS = 16


def _sha256(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def _dimensions(sizes: Dimensions) -> list[int]:
    given = sizes if isinstance(sizes, tuple) else (sizes,)
    return [*given, *[1] * (3 - len(given))]


def _no_resident() -> Invalid:
    return Invalid("a sweep with a journal takes arrays, as it cannot see into a resident")


def describe_gpus(client: Client) -> dict[str, object]:
    return {
        "simulated": client.simulated,
        "sm": sorted({device.sm for device in client.devices if device.allowed}),
    }


class Keys:
    """What the keys of one sweep share. `gpus` is from `describe_gpus`, or None under Dask."""

    def __init__(self, gpus: dict[str, object] | None) -> None:
        self.gpus = gpus
        self._digests: dict[int, tuple[Array, str]] = {}

    def digest(self, array: Array) -> str:
        if id(array) not in self._digests:
            # The arrays that variants share stay, and those made for one variant soon go.
            if len(self._digests) == _MOST_DIGESTS:
                del self._digests[next(iter(self._digests))]
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            self._digests[id(array)] = (array, _sha256(data.data))
        self._digests[id(array)] = entry = self._digests.pop(id(array))
        return entry[1]


class Key:
    """One job's key. `text` is None if its headers cannot be known, so that no row can be kept."""

    def __init__(self, keys: Keys, job: Job) -> None:
        self._keys = keys
        self._headers: dict[Source, str | None] = {}
        self._buffers: dict[Buffer, int] = {}
        self._modules: dict[Loadable, int] = {}
        options = job.options
        description: dict[str, object] = {
            "gpus": keys.gpus,
            "steps": [self._step(step) for step in job.steps],
            "buffers": [self._buffer(buffer) for buffer in self._buffers],
            "modules": [self._module(module) for module in self._modules],
            "timeout_ms": milliseconds(options, "timeout"),
            "device": None if options.get("device") is None else str(options["device"]),
            "repeats": options["bench"],
            "warmup": options.get("warmup", DEFAULT_WARMUP),
            "flush_l2": bool(options["flush_l2"]),
            **{
                name: value
                for name in ("judge", "time_zeroing", "sanitize")
                if (value := options.get(name))
            },
        }
        # Only where they are given, so that the keys of other jobs stay what they were.
        description |= {name: size for name in ("stack", "heap") if (size := options.get(name))}
        self._buffers.clear()  # a sweep keeps every key, but must not keep every job's arrays
        self.text = self._hash(description) if all(self._headers.values()) else None

    def is_current(self) -> bool:
        """False once a header has been edited, after which a row may be of either text."""
        return all(self._hash_headers(source) == was for source, was in self._headers.items())

    @staticmethod
    def _hash(description: object) -> str:
        text = json.dumps(
            description, sort_keys=True, separators=(",", ":"), default=operator.index
        )
        return _sha256(text.encode())

    def _hash_headers(self, source: Source) -> str | None:
        """Paths are left out, so that a project can be moved."""
        headers = _native.headers(source._describe())
        if headers is None:
            return None
        return self._hash([(os.fsdecode(name), [*map(_sha256, files)]) for name, files in headers])

    def _module(self, module: Loadable) -> dict[str, Any]:
        if isinstance(module, Source):
            self._headers[module] = self._hash_headers(module)
            return {
                "text": _sha256(module._text.encode(errors="surrogateescape")),
                "defines": module._defines,
                "options": module._options,
                "headers": self._headers[module],
                **({} if module._compiler == "auto" else {"compiler": module._compiler}),
            }
        if isinstance(module, _TritonModule):
            return {"image": _sha256(module._image), "ptx": _sha256(module._ptx)}
        if isinstance(module, TritonFunction):
            return {"triton": module._describe()}
        assert isinstance(module, Module)
        return {"image": _sha256(module._image)}

    def _buffer(self, buffer: Buffer) -> dict[str, Any]:
        if buffer._resident is not None:
            raise _no_resident()
        if buffer._comparison is not None:
            raise Invalid("a sweep with a journal takes no `compare`, as it cannot see into one")
        source, expectation = buffer._source, buffer._expectation
        return {
            "kind": next(kind for cls, kind in _KINDS.items() if isinstance(buffer, cls)),
            "size_bytes": buffer._data.nbytes,
            "data": None if source is None else self._keys.digest(source),
            "expect": expectation and {
                "type": expectation.dtype,
                "data": self._keys.digest(expectation.values),
                "rtol": None if expectation.rtol is None else float(expectation.rtol),
                "atol": None if expectation.atol is None else float(expectation.atol),
                **({"equal_nan": True} if expectation.equal_nan else {}),
            },
        }  # fmt: skip

    def _address(self, place: Buffer | Address) -> dict[str, Any]:
        """Buffers and modules are numbered as the job first names them."""
        address = address_of(place)
        number = self._buffers.setdefault(address.buffer, len(self._buffers))
        return {"buffer": number, "offset_bytes": address.offset_bytes}

    def _number(self, module: Loadable | None) -> int:
        assert module is not None
        return self._modules.setdefault(module, len(self._modules))

    def _argument(self, value: object) -> dict[str, Any] | None:
        if isinstance(value, tuple):
            (value,) = value
        if value is None:
            return None
        if isinstance(value, bytes | np.generic):
            return {"bytes": (value if isinstance(value, bytes) else value.tobytes()).hex()}
        if isinstance(value, _Scalar):
            return {"bytes": value._data.hex()}
        if isinstance(value, Buffer | Address):
            return self._address(value)
        if isinstance(value, Struct):
            pointers = [[at, self._address(to)] for at, to in sorted(value._pointers.items())]
            return {"bytes": value._data.hex(), "pointers": pointers}
        if isinstance(value, TensorMap):
            names = ("data_type", "interleave", "swizzle", "l2_promotion", "oob_fill")
            enums = dict(zip(names, value._enums, strict=True))
            return {"tensor": self._address(value._address), "axes": value._axes, **enums}
        raise TypeError(f"a journal cannot describe a {type(value).__name__}")

    def _python_argument(self, value: object) -> Any:
        if isinstance(value, tuple):
            return [self._python_argument(each) for each in value]
        if isinstance(value, Buffer | Address):
            return self._address(value)
        if hasattr(value, "block_shape"):
            return {name: self._python_argument(each) for name, each in vars(value).items()}
        return repr(value)

    def _operand(self, view: _View | None) -> dict[str, Any] | None:
        if view is None:
            return None
        if isinstance(place := view.place, Resident):
            raise _no_resident()
        data = self._address(place) if isinstance(place, Buffer) else self._keys.digest(place)
        return {"type": view.dtype.name, "axes": view._axes(), "data": data}

    def _step(self, step: Step) -> dict[str, Any]:
        if isinstance(step, Launch):
            arguments, grid, block, shared_bytes, cluster, cooperative = step._call
            return {
                "step": "launch",
                "module": self._number(step._module),
                "kernel": step._kernel.name,
                "arguments": [self._argument(value) for value in arguments],
                "grid": _dimensions(grid),
                "block": _dimensions(block),
                "shared_bytes": shared_bytes,
                "cluster": None if cluster is None else _dimensions(cluster),
                "cooperative": bool(cooperative),
            }
        if isinstance(step, TritonLaunch):
            module = self._number(step._module)
            arguments = self._python_argument(step._arguments)
            return {"step": "triton", "module": module, "arguments": arguments, "grid": step._grid}
        if isinstance(step, Copy):
            to, source = self._address(step._to), self._address(step._from)
            return {"step": "copy", "to": to, "from": source, "size_bytes": step._size_bytes}
        if isinstance(step, SymbolStep):
            module, value = self._number(step._module), self._address(step._value)
            kind = "get_symbol" if step._reads else "symbol"
            return {"step": kind, "module": module, "name": step._name, "value": value}
        if isinstance(step, Reduce):
            x, y, out = map(self._operand, (step._x, step._y, step._out))
            reduction = REDUCTIONS[step._reduction]
            return {"step": "reduce", "reduction": reduction, "x": x, "y": y, "out": out}
        if isinstance(step, Matmul):
            a, b, out = map(self._operand, (step._a, step._b, step._out))
            alpha, beta = float(step._alpha), float(step._beta)
            return {"step": "matmul", "a": a, "b": b, "out": out, "alpha": alpha, "beta": beta}
        if isinstance(step, Eigh):
            a, values, vectors = map(self._operand, (step._a, step._values, step._vectors))
            return {"step": "eigh", "a": a, "values": values, "vectors": vectors}
        if isinstance(step, Compare):
            actual, expected = map(self._operand, (step._actual, step._expected))
            rtol, atol = map(float, step._tolerance)
            operands = {"actual": actual, "expected": expected}
            return {"step": "compare", **operands, "rtol": rtol, "atol": atol}
        raise TypeError(f"a journal cannot describe a {type(step).__name__}")
