"""The text of log files, ready for `read_page`."""

from __future__ import annotations

import mmap
import os
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from trainwire.diagnosis.kept_logs import PackedLog
from trainwire.diagnosis.logs.lines import clean
from trainwire.diagnosis.readers.folders import files_in, may_be_log
from trainwire.diagnosis.readers.formats import InputFile
from trainwire.diagnosis.readers.opening import UnreadableFile, display_name
from trainwire.errors import TrainwireError
from trainwire.history.log_store import pack, unpack

MAX_HELD_BYTES = 1 << 20  # of a line that is yet to end, or of a key in PEM


class LogCopy:
    """Logs as they are read, in a nameless temporary file. A pipe can be read only once, and a file may change."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._counts = Counter[str]()

    def of(self, name: str, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Passes on the blocks of one log."""
        held = b""
        try:
            for block in blocks:
                held += block
                # Each record is redacted by itself, so none ends inside a key.
                is_in_key = 0 <= held.rfind(b"-----BEGIN ") > held.rfind(b"-----END ")
                if not (is_in_key and len(held) <= len(block) + MAX_HELD_BYTES):
                    text, has_line, held = held.rpartition(b"\n")
                    if has_line:
                        self.add(name, text)
                    if len(held) > MAX_HELD_BYTES:  # a progress bar, whose first and last states are enough
                        first, last = held[: MAX_HELD_BYTES // 4], held[-MAX_HELD_BYTES // 2 :]
                        held = first.rpartition(b"\r")[0] + b"\r" + last.partition(b"\r")[2]
                yield block
        finally:
            if held:
                self.add(name, held.removesuffix(b"\n"))

    def log(self) -> PackedLog:
        return PackedLog(unpack(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)) if self._counts else ())

    def add(self, name: str, text: bytes) -> None:
        """Whole lines, with no line feed after the last."""
        try:
            self._file.write(pack(name, self._counts[name] + 1, clean(text + b"\n")[:-1]))
            self._file.flush()
        except OSError as error:
            raise TrainwireError(f"cannot copy {name} ({error.strerror}); set TMPDIR to a folder with room") from error
        self._counts[name] += text.count(b"\n") + 1


def logs_at(path: str) -> list[str]:
    """The file itself, or the logs in a run's folder."""
    if not os.path.isdir(path):  # noqa: PTH112
        return [path]
    try:
        return list(filter(may_be_log, files_in(path, lambda _: None)))
    except UnreadableFile as error:
        raise TrainwireError(f"{display_name(path)}: {error}") from None


def log_of_files(names: Sequence[str]) -> PackedLog:
    """Each line has the number that a diagnosis gives it. Raises if none of the files can be read."""
    copy, problems = LogCopy(), []
    for name in names:
        try:
            for _ in copy.of(display_name(name), InputFile(name, lambda _: None, lambda _: None).blocks()):
                pass
        except UnreadableFile as error:
            problems.append(f"{display_name(name)}: {error}")
    if problems and len(problems) == len(names):
        raise TrainwireError(problems[0])
    return copy.log()
