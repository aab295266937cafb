"""The files that a source may include. It errs on the side of too many, and ignores conditions."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

from ._modules import Source

_CONTINUATION = re.compile(rb"\\[ \t\r]*\n")
# Strings and quoted characters are matched so that a comment is not seen in one.
_COMMENT = re.compile(
    rb"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')|//[^\n]*|/\*.*?\*/""", re.DOTALL
)
_INCLUDE = re.compile(
    rb"""(?:^[ \t\f\v]*(?:\#|%:)[ \t]*include(?:_next)?\b|__has_include(?:_next)?[ \t]*\()"""
    rb"""[ \t]*(?:"([^"\n]*)"|<([^>\n]*)>)?""",
    re.MULTILINE,
)


def _included_by(text: bytes) -> list[str] | None:
    text = _CONTINUATION.sub(b"", text.removeprefix(b"\xef\xbb\xbf"))
    text = _COMMENT.sub(lambda found: found[1] or b" ", text)
    names = [os.fsdecode(quoted or angled) for quoted, angled in _INCLUDE.findall(text)]
    return names if all(names) else None


def _values_of(options: list[str], short: str, long: str) -> list[str]:
    """NVRTC takes `--long=value`, `-short=value`, `-short value` and, for one letter, `-Svalue`."""
    pattern = re.compile(rf"\s*(?:{long}|{short})[=\s]*(.*)")
    matches = map(pattern.fullmatch, options)
    following = [*options[1:], ""]
    return [match[1] or then for match, then in zip(matches, following, strict=False) if match]


def header_digests(source: Source) -> list[tuple[str, list[str]]] | None:
    """For each name that is included, the SHA-256 of every file that it could mean.

    None if a macro names a file, which only the preprocessor could follow. The toolkit's own
    directories are left out, and so are paths, so that a project can be moved.
    """
    home = Path(source._path).parent
    given = [*map(Path, source._includes + _values_of(source._options, "-I", "--include-path"))]
    first = _values_of(source._options, "-include(?!-path)", "--pre-include")
    own = _included_by(source._text.encode(errors="surrogateescape"))
    unread = [(home, None if own is None else first + own)]
    digests: dict[tuple[Path, Path], str] = {}
    found = []
    while unread:
        beside, names = unread.pop(0)
        if names is None:
            return None
        for name in names:
            paths = (directory / name for directory in (beside, home, *given, Path()))
            # A link's own includes are looked for beside the link.
            files = {(p.resolve(), p.parent.resolve()): None for p in paths if os.path.isfile(p)}
            for file, directory in files:
                if (file, directory) not in digests:
                    text = file.read_bytes()
                    digests[file, directory] = hashlib.sha256(text).hexdigest()
                    unread.append((directory, _included_by(text)))
            found.append((name, [digests[place] for place in files]))
    return found
