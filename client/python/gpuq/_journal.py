"""The file from which a sweep resumes: a line of JSON for each variant that has been judged.

It is only ever appended to. docs/python.md gives the format, which later releases must still read.
"""

from __future__ import annotations

import codecs
import json
import os
import re
from pathlib import Path
from typing import Any

from ._errors import Invalid
from ._table import Row

_VERSION = 1
_MARK = "gpuq_sweep"
_ROW_START = '{"key":'
_WIDE_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
# An editor's blanks and marks, and the zeros that a loss of power can leave.
_PADDING = " \t\0\x1a\ufeff\u00a0"


def _parse(line: str) -> dict[str, Any] | None:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) else None


def _row_from(fields: dict[str, Any]) -> Row | None:
    parameters, warnings = fields.get("parameters"), fields.get("warnings")
    texts = [fields.get(name) for name in ("key", "status", "message", "device", "log")]
    times = [fields.get("median"), fields.get("spread")]
    if not isinstance(parameters, dict) or not isinstance(warnings, list):
        return None
    if not all(isinstance(text, str) for text in (*texts, *warnings)):
        return None
    if fields["status"] != "ok":
        times = [None, None]
    elif not all(isinstance(time, int | float) and time >= 0 for time in times):
        return None
    return Row(
        parameters, fields["status"], fields["message"], times[0], times[1], fields["device"],
        fields["log"], tuple(warnings),
    )  # fmt: skip


class Journal:
    """Rows by key."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        self.rows: dict[str, Row] = {}
        content = self._path.read_bytes() if self._path.exists() else b""
        self._encoding = _WIDE_ENCODINGS.get(content[:2], "utf-8")
        lines = re.split(r"\r\n?|\n", content.decode(self._encoding, "replace"))
        filled = [(n, line.strip(_PADDING)) for n, line in enumerate(lines, 1)]
        filled = [(number, line) for number, line in filled if line]

        is_new = not filled and "\0" not in "".join(lines)
        if not is_new and not (filled and _MARK in (_parse(filled[0][1]) or {})):
            raise Invalid(f"{path} is not a sweep's journal; name another file")
        for number, line in filled:
            self._read(number, line)
        # This also shows, before any work is done, that the file can be written.
        self._append("\n" if lines[-1].strip("\ufeff") else "")
        if is_new:
            self._append(json.dumps({_MARK: _VERSION}) + "\n")

    def _read(self, number: int, line: str) -> None:
        fields = _parse(line)
        if fields is None and _ROW_START.startswith(line[: len(_ROW_START)]):
            return  # a sweep was killed as it wrote this
        if fields and _MARK in fields:
            if fields[_MARK] != _VERSION:
                raise Invalid(
                    f"{self._path} is a journal of version {fields[_MARK]!r}, "
                    f"but this release reads version {_VERSION}"
                )
        elif fields and (row := _row_from(fields)):
            self.rows[fields["key"]] = row
        else:
            raise Invalid(f"line {number} of {self._path} is not a sweep's row; delete that line")

    def _append(self, text: str) -> None:
        with self._path.open("ab") as file:
            file.write(text.encode(self._encoding))

    def add(self, key: str, row: Row) -> None:
        fields = {
            "key": key,
            "parameters": row.parameters,
            "status": row.status,
            "message": row.message,
            "median": row.median,
            "spread": row.spread,
            "device": row.device,
            "log": row.log,
            "warnings": row.warnings,
        }
        self._append(json.dumps(fields, default=str) + "\n")
