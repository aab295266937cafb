"""What jobs, residents and modules need of a client: its connection, and what it has loaded."""

from __future__ import annotations

import dataclasses
import os
import threading
import weakref
from typing import NamedTuple

from . import _native
from ._errors import Invalid
from ._result import Result
from ._waiting import Abandoned


@dataclasses.dataclass(frozen=True)
class Device:
    """One of `Client.devices`."""

    uuid: str
    sm: int  # the compute capability, as 90 for 9.0
    allowed: bool = True  # false if the client is limited to other GPUs


class Loaded(NamedTuple):
    """A module as one connection knows it."""

    handle: object
    names: frozenset[str]  # those that it was compiled for
    symbols: dict[str, bytes]  # for each of them
    log: str


class Loadable:
    """The part of a `Module` that a session and a job's steps use."""

    def _ask_for(self, name: str) -> frozenset[str]:
        """Notes a kernel, or `&variable`, and returns the names that a load must have for it."""
        return frozenset()

    def _load(self, client: Session, names: frozenset[str]) -> Loaded:
        raise NotImplementedError


class Entry:
    """The part of a `Kernel` that a launch uses."""

    def __init__(self, module: Loadable, name: str = "") -> None:
        self._names = module._ask_for(name)
        self.module = module
        self.name = name
        self._symbol = name.encode()


class Session:
    """The part of a `Client` that lies below jobs. Any thread may use it."""

    def __init__(self, connection: _native.Connection) -> None:
        devices, self._simulated = connection.describe()
        self._devices = tuple(Device(*device) for device in devices)
        self._connection = connection
        self._modules: weakref.WeakKeyDictionary[Loadable, Loaded] = weakref.WeakKeyDictionary()
        self._loading: weakref.WeakKeyDictionary[Loadable, threading.Lock]
        self._loading = weakref.WeakKeyDictionary()
        self._pid = os.getpid()
        self._abandoned = Abandoned()  # calls on its residents

    @property
    def devices(self) -> tuple[Device, ...]:
        """All the daemon's GPUs, by their indices."""
        self._reconnect_if_lost()
        return self._devices

    @property
    def simulated(self) -> bool:
        self._reconnect_if_lost()
        return self._simulated

    def _reconnect_if_lost(self) -> None:
        """Only a client that was asked to does."""

    @staticmethod
    def _run(task: _native.Task) -> Result:
        record = task.run()
        if record[0]:
            raise Result(record)._error()
        return Result(record)

    def _load(self, module: Loadable, names: frozenset[str]) -> Loaded:
        loaded = self._modules.get(module)
        # A source is compiled again for a name that is new.
        if loaded is None or not names <= loaded.names:
            loaded = self._load_once(module, names)
        return loaded

    def _load_once(self, module: Loadable, names: frozenset[str]) -> Loaded:
        if os.getpid() != self._pid:
            raise Invalid("a client does not survive fork(); connect again in the child")
        with self._loading.setdefault(module, threading.Lock()):
            modules = self._modules  # another thread may reconnect while it loads
            loaded = modules.get(module)
            if loaded is None or not names <= loaded.names:
                names |= loaded.names if loaded else frozenset()
                loaded = modules[module] = module._load(self, names)
            return loaded
