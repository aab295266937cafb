"""The file from which a sweep resumes: a line of JSON for each variant that has been judged."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from ._buffers import Array, Buffer, Compound, Resident
from ._builtins import _View
from ._errors import Invalid
from ._job import Job, Step
from ._modules import Kernel, Module, Source
from ._table import Row

_HEADER = b'{"gpuq_sweep": 1}\n'
_INCLUDE = re.compile(r'#\s*include\s*["<]([^">\n]+)[">]')


class Journal:
    """Rows by key. With no path, nothing is kept."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._path = None if path is None else Path(path)
        self.rows: dict[str, Row] = {}
        if self._path is None:
            return
        content = self._path.read_bytes() if self._path.exists() else b""
        if not _HEADER.startswith(content[: len(_HEADER)]):
            raise Invalid(f"{path} is not a sweep's journal; name another file")
        # A sweep that was killed can leave part of a line.
        whole = content[: content.rfind(b"\n") + 1]
        for number, line in enumerate(whole.splitlines()[1:], 2):
            try:
                fields = json.loads(line)
                key, warnings = fields.pop("key"), tuple(fields.pop("warnings"))
                self.rows[key] = Row(**fields, warnings=warnings)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise Invalid(f"line {number} of {path} is damaged; delete that line") from error
        with self._path.open("ab") as file:
            file.truncate(len(whole))
            file.write(b"" if whole else _HEADER)

    def add(self, key: str, row: Row) -> None:
        if self._path is not None:
            line = json.dumps({"key": key, **dataclasses.asdict(row)}, default=str)
            with self._path.open("a", encoding="utf-8") as file:
                file.write(line + "\n")


def _headers(source: Source) -> list[str]:
    """The text of every file that the source may include from its own directories."""
    texts: dict[Path, str] = {}
    unread = [(Path(source._path).parent, source._text)]
    while unread:
        home, text = unread.pop()
        for name in _INCLUDE.findall(text):
            for directory in (home, *map(Path, source._includes)):
                path = Path(directory, name).resolve()
                if path not in texts and path.is_file():
                    texts[path] = path.read_text(encoding="utf-8", errors="replace")
                    unread.append((path.parent, texts[path]))
    return list(texts.values())


class Keys:
    """A variant's key changes with all that decides its row: sources, launches, data and GPUs."""

    def __init__(self, machine: object) -> None:
        self._machine = machine
        self._digests: dict[int, tuple[Array, bytes]] = {}

    def _digest(self, array: Array) -> bytes:
        if id(array) not in self._digests:
            # The arrays that variants share stay, and those made for one variant soon go.
            if len(self._digests) == 16:
                del self._digests[next(iter(self._digests))]
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            self._digests[id(array)] = (array, hashlib.sha256(data.data).digest())
        self._digests[id(array)] = entry = self._digests.pop(id(array))
        return entry[1]

    def _describe(self, value: Any, seen: dict[int, int]) -> object:
        if isinstance(value, np.ndarray):
            return (value.dtype.str, value.shape, self._digest(value))
        if isinstance(value, np.generic):
            return (value.dtype.str, value.tobytes())
        if isinstance(value, tuple | list):
            return [self._describe(item, seen) for item in value]
        if isinstance(value, dict):
            return self._describe(sorted(value.items()), seen)
        if isinstance(value, Resident):
            raise Invalid("a sweep with a journal takes arrays, as it cannot see into a resident")
        if not isinstance(value, Buffer | Compound | Kernel | Module | Step | _View):
            return value
        if id(value) in seen:
            return seen[id(value)]
        seen[id(value)] = len(seen)
        fields = dict(vars(value))
        if isinstance(value, Buffer) and (output := value._destination) is not None:
            fields["_destination"] = (output.dtype.str, output.shape)
        if isinstance(value, Source):
            fields["_path"] = _headers(value)
        return (type(value).__name__, self._describe(fields, seen))

    def __call__(self, parameters: dict[str, Any], job: Job) -> str:
        description = self._describe([self._machine, job.steps, dict(job.options)], {})
        return hashlib.sha256(repr((parameters, description)).encode()).hexdigest()
