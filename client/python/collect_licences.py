"""Gathers the licences of the other people's code that a wheel holds. The wheel's build runs it.

For a shared library, that is the copyright file of the Debian package that owns it. For the code
that the built-in kernels take from CUB and its companions, it is the notices in their headers.
"""

import argparse
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

COMMON_LICENCES = Path("/usr/share/common-licenses")
PACKAGE_DOCUMENTS = Path("/usr/share/doc")
CCCL_HEADER = re.compile(r"/include/(?:cccl/)?((?:cub|thrust|cuda|nv)/.*)")
OPENING_COMMENT = re.compile(r"\s*(/\*.*?\*/|(?://[^\n]*\n)+)", re.DOTALL)


def warn(what: str) -> None:
    print(f"WARNING: {what}. Add it before you pass this wheel on.", file=sys.stderr)


def dpkg_query(*arguments: str) -> str:
    if not shutil.which("dpkg-query"):
        return ""
    return subprocess.run(["dpkg-query", *arguments], capture_output=True, text=True).stdout


def owner_of(library: Path) -> str | None:
    """Where /lib is a link to /usr/lib, dpkg knows a file by only one of its names."""
    path = str(library.resolve())
    for name in path, path.removeprefix("/usr"):
        if found := re.search(r"^([a-z0-9.+-]+(?::[\w-]+)?): /", dpkg_query("-S", name), re.M):
            return found[1]
    return None


def copy_common_licences(text: str, folder: Path) -> None:
    names = {name.rstrip(".") for name in re.findall(r"common-licenses/([\w.+-]+)", text)}
    if re.search(r"Apache[ -](License|2\.0)", text):
        names.add("Apache-2.0")
    for name in sorted(names):
        if (COMMON_LICENCES / name).is_file():
            (folder / "common-licenses").mkdir(exist_ok=True)
            shutil.copyfile(COMMON_LICENCES / name, folder / "common-licenses" / name)
        else:
            warn(f"the wheel lacks the text of {name}, which is not in {COMMON_LICENCES}")


def collect_library(library: Path, folder: Path) -> str:
    """Returns its line of the index."""
    package = owner_of(library)
    name = package and package.partition(":")[0]
    if not (package and name and (notice := PACKAGE_DOCUMENTS / name / "copyright").is_file()):
        warn(f"the wheel lacks the licence of {library}, as dpkg knows of none")
        return f"{library.name}: NOT FOUND"
    shutil.copyfile(notice, folder / f"{name}.txt")
    copy_common_licences(notice.read_text(encoding="utf-8", errors="replace"), folder)
    origin = dpkg_query("-W", "-f=${source:Package} ${source:Version}", package)
    return f"{library.name}: {name}.txt (built from the source package {origin})"


def headers_in(depfiles: Iterable[Path]) -> set[Path]:
    words = (re.findall(r"(?:\\ |[^\s\\])+", depfile.read_text()) for depfile in depfiles)
    return {Path(word.replace("\\ ", " ")).resolve() for each in words for word in each}


def collect_cccl(kernels: Path, folder: Path) -> str:
    """Returns its line of the index."""
    notices: dict[str, list[str]] = {}
    for header in sorted(headers_in(kernels.glob("*.d"))):
        if name := CCCL_HEADER.search(str(header)):
            comment = OPENING_COMMENT.match(header.read_text(encoding="utf-8", errors="replace"))
            if comment and re.search("copyright|license", comment[1], re.IGNORECASE):
                notices.setdefault(comment[1].strip(), []).append(name[1])
    if not notices:
        warn("the wheel lacks the licence of CUB, whose headers were not found")
        return "CUB: NOT FOUND"
    text = "\n\n".join("\n".join([*names, "", notice, ""]) for notice, names in notices.items())
    (folder / "cccl.txt").write_text(text, encoding="utf-8")
    copy_common_licences(text, folder)
    return "CUB: cccl.txt (compiled into the built-in kernels, with the headers that it includes)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the licences go")
    parser.add_argument("kernels", type=Path, help="the folder of nvcc's dependency files")
    parser.add_argument("libraries", type=Path, nargs="*")
    args = parser.parse_args()

    args.folder.mkdir(parents=True, exist_ok=True)
    lines = [collect_library(library, args.folder) for library in sorted(set(args.libraries))]
    lines.append(collect_cccl(args.kernels, args.folder))
    (args.folder / "INDEX.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
