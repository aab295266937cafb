"""Copies of a sweep's large inputs and answers, which go to each GPU once."""

from __future__ import annotations

import contextlib
import copy
import threading
import weakref
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from ._buffers import Array, Buffer, Resident
from ._client import Client
from ._errors import Error
from ._job import Job

_LEAST_BYTES = 1 << 20  # a smaller array costs less to send than to keep
_SAMPLED_BYTES = 1024


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _is_large(array: object) -> bool:
    return isinstance(array, np.ndarray) and array.nbytes >= _LEAST_BYTES


def _answer(buffer: Buffer) -> Array | None:
    return buffer._expectation.values if buffer._expectation else None


class Mirrors:
    """A copy lasts as long as the memory that it mirrors. Any thread may use this."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._uploading: dict[str, threading.Lock] = {}
        self._jobs: Counter[str] = Counter()
        self._kept: dict[Any, tuple[weakref.ref[Array], Resident | None]] = {}

    def clear(self) -> None:
        self._kept.clear()

    def _mirror(self, array: Array | None, device: str) -> Resident | None:
        """A sample of the bytes tells an array that has been filled anew from what it was."""
        if array is None or not _is_large(array):
            return None
        data = array.reshape(-1).view(np.uint8)
        sample = data[:: data.size // _SAMPLED_BYTES | 1].tobytes()
        key = (self._client._connection, device, data.ctypes.data, data.size, sample)
        with self._uploading[device]:
            for old, (owner, _) in list(self._kept.items()):
                if owner() is None:
                    self._kept.pop(old, None)
            if (entry := self._kept.get(key)) is None:
                try:
                    resident = self._client.upload(data, device=device)
                except Error:  # the job then brings its own data, or says what is wrong
                    resident = None
                entry = self._kept[key] = (weakref.ref(_owner(array)), resident)
            return entry[1]

    def _devices_for(self, job: Job) -> list[str]:
        """Empty if the job names a GPU that it cannot have."""
        residents = job._residents()
        named = residents[0].device if residents else job.options.get("device")
        return [
            device.uuid
            for index, device in enumerate(self._client.devices)
            if device.allowed and (named is None or str(named) in (str(index), device.uuid))
        ]

    @contextlib.contextmanager
    def applied_to(self, job: Job) -> Iterator[Job]:
        """The same job, with its large arrays mirrored on the GPU that has the fewest such jobs."""
        buffers = job._buffers()
        large = [each for each in buffers if _is_large(each._source) or _is_large(_answer(each))]
        is_refereed = any(each._expectation for each in buffers)
        if not (large and is_refereed and (devices := self._devices_for(job))):
            yield job
            return
        with self._lock:
            device = min(devices, key=self._jobs.__getitem__)
            self._jobs[device] += 1
            self._uploading.setdefault(device, threading.Lock())
        try:
            markers = {buffer: copy.copy(buffer) for buffer in large}
            for own in markers.values():
                own._mirrors = self._mirror(own._source, device), self._mirror(_answer(own), device)
                own._special = True
            yield job._with_markers(markers)
        finally:
            with self._lock:
                self._jobs[device] -= 1
