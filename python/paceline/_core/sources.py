"""Which files decide what a program computes: its own modules, and what it reads as it sets up.

The job checksums them, so that it can tell whether a later run is the same. Installed packages and
the system's files are left out.
"""

import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Limits on the files to checksum, since every start of a trainer reads them all.
_MAX_FILES = 1024
_MAX_BYTES = 1 << 30

_SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/run", "/sys", "/usr/lib")
_INSTALLED_OR_CACHED = {"site-packages", "dist-packages", "__pycache__", ".cache"}
_FOREIGN = (*_SYSTEM_FOLDERS, sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))
_FOREIGN_PREFIXES = tuple(os.path.join(folder, "") for folder in _FOREIGN)


def is_programs(path: str) -> bool:
    """Whether that file is the program's own, and not the system's or an installed package's."""
    return not path.startswith(_FOREIGN_PREFIXES) and _INSTALLED_OR_CACHED.isdisjoint(
        path.split(os.sep)
    )


class SourceWatch:
    """Notes the files that Python opens, from now until `finish`."""

    def __init__(self) -> None:
        self._home = Path(getattr(sys.modules["__main__"], "__file__", "script")).resolve().parent
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._watching = True
        sys.addaudithook(self._on_event)

    def leave_out(self, path: str) -> None:
        """A file or a folder that has been read, but is no part of the program."""
        self._read = {each for each in self._read if not Path(each).is_relative_to(path)}

    def finish(self) -> Iterator[tuple[str, Path]]:
        """Each with a name that stays the same if the script's folder is moved."""
        self._watching = False
        room, count = _MAX_BYTES, 0
        for path in self._candidates():
            if count < _MAX_FILES and (size := path.stat().st_size) <= room:
                room, count = room - size, count + 1
                inside = path.is_relative_to(self._home)
                yield str(path.relative_to(self._home) if inside else path), path

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not self._watching:
            return
        path, _, flags = arguments
        if not isinstance(path, int):
            reads = flags & os.O_ACCMODE == os.O_RDONLY
            (self._read if reads else self._written).add(os.path.abspath(os.fsdecode(path)))

    def _candidates(self) -> Iterator[Path]:
        """Modules come first, so that data cannot crowd them out."""
        # Through __dict__, since a lazy module would import something for any other attribute.
        files = (getattr(each, "__dict__", {}).get("__file__") for each in [*sys.modules.values()])
        modules = {os.path.abspath(file) for file in files if isinstance(file, str)}
        for name in (*sorted(modules), *sorted(self._read - self._written - modules)):
            if is_programs(name) and os.path.isfile(name) and os.access(name, os.R_OK):
                yield Path(name)
