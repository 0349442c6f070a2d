"""The job's output: a tee copies it to ours byte for byte, and workers deliver it as lines, in bounded memory.

Where our output is a terminal, the job writes to a pseudo-terminal. That one is not its controlling terminal,
so input, /dev/tty, Ctrl-C and job control stay with the real one.
"""

from __future__ import annotations

import codecs
import fcntl
import os
import select
import stat
import struct
import subprocess
import termios
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from trainwire.sdk.channels import MAX_LINE, split_redraws

READ_SIZE, TAIL = 1 << 16, 1 << 10
SMALL_READ, PAUSE_S = 512, 0.004  # after a read this small, wait this long: a job may write a word at a time
OUTPUT_FLAGS = 1  # their place in what tcgetattr gives
# If the copy fails, as on a full disk, the rest is discarded. Only a reader that left ends the writer too.
_COPY_THE_REST = "command -p cat; [ $? -gt 128 ] || command -p cat >/dev/null"
KEPT_HEAD, KEPT_TAIL = 4_000, 12_000  # the characters kept from each end of a longer line
CUT = " [...] "
BAR_DELAY_S = 1.0  # how long a progress bar's redraws wait for their line to end
BATCH = 1 << 18  # bytes
MAX_WAITING = 64 << 20  # bytes, in calls that may be skipped
WORKER_TIMEOUT_S = 10.0  # how long our exit waits for a worker that makes no progress

Tap = Callable[[str, bytes], None]  # the stream's name and its next bytes; it must not block


def open_tees(tap: Tap) -> dict[int, OutputTee]:
    """For descriptors 1 and 2. Where both lead to one place they share a tee, which keeps their order."""
    if os.path.sameopenfile(1, 2):
        return dict.fromkeys((1, 2), OutputTee("output", 1, tap))
    return {1: OutputTee("stdout", 1, tap), 2: OutputTee("stderr", 2, tap)}


class OutputTee:
    """Copies one of the job's output streams to ours, and passes each chunk to a tap."""

    def __init__(self, name: str, target: int, tap: Tap) -> None:
        self.name = name
        self.tail = b"\n"  # the latest output
        self.reader_left = False
        self.error: OSError | None = None  # why some output could not be written
        self._target, self._tap = target, tap
        self._tapping, self._tapped = threading.Condition(), 0
        self._notices: deque[bytes] = deque()
        self._must_end_line = False
        self._ending = self._has_ended = False
        self._wake, self._waker = os.pipe()
        self._thread = threading.Thread(target=self._copy, name=f"trainwire-{name}", daemon=True)
        self.is_terminal = os.isatty(target)
        self._source, self.inlet = os.openpty() if self.is_terminal else os.pipe()
        if self.is_terminal:
            self._modes = termios.tcgetattr(target)
            self._modes[OUTPUT_FLAGS] &= ~termios.OPOST  # the real terminal adds the \r
            termios.tcsetattr(self.inlet, termios.TCSANOW, self._modes)
            self._modes = termios.tcgetattr(self._source)
            self.resize()

    @property
    def at_line_start(self) -> bool:
        return self.tail.endswith(b"\n")

    def start(self) -> None:
        """Once the job has its copy of `inlet`."""
        os.close(self.inlet)
        self._thread.start()

    def resize(self) -> bool:
        """Take on the real terminal's size. True if that changed anything."""
        with suppress(OSError):  # not a terminal, or it has hung up
            real, ours = (fcntl.ioctl(fd, termios.TIOCGWINSZ, bytes(8)) for fd in (self._target, self._source))
            fcntl.ioctl(self._source, termios.TIOCSWINSZ, real)
            return real != ours
        return False

    def insert_line(self, line: str, may_wait: bool = True) -> None:
        """Print a line between two of the job's. It waits for a progress bar to end its line, if it may."""
        if not self._ending:
            self._notices.append(f"{line}\n".encode(errors="replace"))
            self._must_end_line = not may_wait
            os.write(self._waker, b".")

    def catch_up(self, timeout: float) -> bool:
        """Wait until the tap has had all that the job has written so far. False on timeout, or once it is closed."""
        with self._tapping, suppress(OSError):
            if not self._ending:
                (unread,) = struct.unpack("i", fcntl.ioctl(self._source, termios.FIONREAD, bytes(4)))
                goal: int = self._tapped + unread
                return self._tapping.wait_for(lambda: self._tapped >= goal, timeout)
        return False

    def close(self, timeout: float | None) -> None:
        """Copy what has been written. Background work may hold the inlet, so its end is not waited for."""
        self._ending = True
        os.write(self._waker, b".")
        self._thread.join(timeout)
        if not self._thread.is_alive():
            os.close(self._wake)
            os.close(self._waker)
            if not self.reader_left:
                if not self._has_ended:
                    self._detach()
                os.close(self._source)

    def _detach(self) -> None:
        """Leave the copying to a process that outlives us, or the job's background work would get SIGPIPE."""
        try:
            self._copier = subprocess.Popen(
                ["/bin/sh", "-c", _COPY_THE_REST],
                stdin=self._source,
                stdout=self._target,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={},
                start_new_session=True,
            )
        except OSError as error:
            self.error = error

    def _copy(self) -> None:
        watched = [self._source, self._wake]
        write_only = fcntl.fcntl(self._target, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
        if write_only and stat.S_ISFIFO(os.fstat(self._target).st_mode):
            watched.append(self._target)  # it turns "readable" when its reader leaves
        while not (self._ending or self.reader_left):
            ready, _, _ = select.select(watched, [], [])
            if self._wake in ready:
                os.read(self._wake, READ_SIZE)
            if self._source in ready:
                size = self._copy_chunk()
                if not size:
                    watched.remove(self._source)
                elif size < SMALL_READ:
                    time.sleep(PAUSE_S)
            if self._target in ready:
                self.reader_left = True
            if self._must_end_line and self._notices and not self.at_line_start:
                self._write(b"\n")
                self.tail += b"\n"
            if self.at_line_start:
                self._write_notices()
        left = 16 * READ_SIZE  # the most that a pipe can be made to hold
        while not self.reader_left and left > 0 and select.select([self._source], [], [], 0)[0]:
            left -= self._copy_chunk() or left
        if self.reader_left:
            os.close(self._source)  # the job's next write fails, as it would without us

    def _copy_chunk(self) -> int:
        with self._tapping:
            try:
                data = os.read(self._source, READ_SIZE)
            except OSError:  # how a pseudo-terminal says that its writers are gone
                data = b""
            if data:
                self._tap(self.name, data)
                self._tapped += len(data)
                self._tapping.notify_all()
        self._has_ended = not data
        if self.is_terminal:
            self._mirror_modes()
        if data:
            if self._notices and b"Traceback (most" in data:
                self._notices.clear()  # too late, and it would land inside the traceback
            # A line printed above a bar is followed at once by the bar, so this may be the only gap.
            gap = data.rfind(b"\n\r") + 1 if self._notices else 0
            if gap:
                self._write(data[:gap])
                self._write_notices()
            self._write(data[gap:])
            self.tail = (self.tail + data[-TAIL:])[-TAIL:]
        return len(data)

    def _mirror_modes(self) -> None:
        # curses sets the keyboard's modes through its output, and the keyboard is on the real terminal.
        with suppress(termios.error):
            modes = termios.tcgetattr(self._source)
            if modes != self._modes:
                self._modes = list(modes)
                modes[OUTPUT_FLAGS] = termios.tcgetattr(self._target)[OUTPUT_FLAGS]
                termios.tcsetattr(self._target, termios.TCSANOW, modes)

    def _write_notices(self) -> None:
        while self._notices:
            self._write(self._notices.popleft())

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._target, rest) :]
            except BlockingIOError:  # another user of this pipe or terminal made it non-blocking
                select.select([], [self._target], [])
            except ConnectionError:
                self.reader_left = not self.is_terminal
                return
            except OSError as error:  # a full disk or a closed terminal: the job goes on
                self.error = error
                return


class LineSplitter:
    """One stream's lines. They end at \\n, as in a file, and keep their \\r.

    A progress bar that is long, or slow to end its line, comes as several lines, each cut before a \\r.
    """

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._open = ""
        self._opened_at = 0.0

    def feed(self, data: bytes) -> list[str]:
        text = self._open + self._decoder.decode(data)
        lines = text.split("\n")
        if len(text) > MAX_LINE and max(map(len, lines)) > MAX_LINE:
            lines = [_shorten(piece) for line in lines for piece in split_redraws(line)]
        if len(lines) > 1 or not self._open:
            self._opened_at = time.monotonic()
        self._open = lines.pop()
        return lines

    def overdue(self) -> list[str]:
        """The finished redraws of a bar that has not ended its line. The latest may be half written, so it stays."""
        cut = self._open.rfind("\r")
        if cut <= 0 or time.monotonic() - self._opened_at < BAR_DELAY_S:
            return []
        redraws, self._open, self._opened_at = self._open[:cut], self._open[cut:], time.monotonic()
        return [redraws]

    def close(self) -> list[str]:
        """The last line, if it has no \\n."""
        last, self._open = self._open + self._decoder.decode(b"", final=True), ""
        self._decoder.reset()
        return [last] if last else []


def _shorten(line: str) -> str:
    if len(line) <= MAX_LINE:
        return line
    # Between words where there are any, as half a secret would not be recognised and redacted.
    return line[:KEPT_HEAD].partition(CUT)[0].rsplit(" ", 1)[0] + CUT + line[-KEPT_TAIL:].split(" ", 1)[-1]


class OutputBuffer:
    """Output on its way from the tees to a worker. When full it drops the oldest, and never blocks."""

    def __init__(self, capacity: int = 64 << 20) -> None:
        self.arrived = threading.Event()
        self.received = 0  # bytes, in all
        self._capacity, self._size = capacity, 0
        self._queue: deque[tuple[str, bytes]] = deque()
        self._skipped: dict[str, int] = {}
        self._lock = threading.Lock()

    def put(self, name: str, data: bytes) -> None:
        with self._lock:
            self._queue.append((name, data))
            self.received += len(data)
            self._size += len(data)
            while self._size > self._capacity:
                oldest, lost = self._queue.popleft()
                self._size -= len(lost)
                self._skipped[oldest] = self._skipped.get(oldest, 0) + len(lost)
        if not self.arrived.is_set():
            self.arrived.set()

    def take(self, size: int) -> tuple[dict[str, int], dict[str, bytes]]:
        """By stream: how many bytes were dropped since the last call, and about `size` of the next."""
        taken: dict[str, list[bytes]] = {}
        with self._lock:
            while self._queue and size > 0:
                name, data = self._queue.popleft()
                taken.setdefault(name, []).append(data)
                self._size -= len(data)
                size -= len(data)
            skipped, self._skipped = self._skipped, {}
        return skipped, {name: b"".join(pieces) for name, pieces in taken.items()}

    @property
    def passed(self) -> int:
        """How many of the bytes received have been taken or dropped."""
        with self._lock:
            return self.received - self._size

    def __len__(self) -> int:
        return self._size


class OutputConsumer(Protocol):
    """What an `OutputWorker` delivers to."""

    def on_lines(self, stream: str, lines: list[str]) -> None: ...

    def on_system_metrics(self, values: dict[str, float]) -> None: ...


class OutputWorker:
    """Delivers lines and metrics to one consumer in its own thread, so that a slow one delays nothing else."""

    def __init__(self, name: str, consumer: OutputConsumer, delay: float, warnings: list[str]) -> None:
        """A line waits up to `delay` seconds, to be batched with later ones."""
        self.buffer = OutputBuffer()
        self._name, self._consumer, self._delay, self._warnings = name, consumer, delay, warnings
        self._lines: dict[str, LineSplitter] = defaultdict(LineSplitter)
        self._system_metrics: deque[dict[str, float]] = deque(maxlen=100)
        self._calls: deque[tuple[int, int, Callable[[], object]]] = deque()  # with its offset in the output, and size
        self._accepted = self._done = self._skipped_calls = 0  # bytes; each has one thread that writes it
        self._last_call: Callable[[], object] = lambda: None
        self._ending, self._urgent = threading.Event(), threading.Event()
        self._last_step = 0.0
        self._skipped = 0
        self._failed = False

    def start(self, setup: Callable[[], object] = lambda: None) -> None:
        """`setup` is the first call in the thread."""
        self._thread = threading.Thread(target=self._run, args=[setup], name=f"trainwire-{self._name}", daemon=True)
        self._thread.start()

    def put_system_metrics(self, values: dict[str, float]) -> None:
        self._system_metrics.append(values)
        self.buffer.arrived.set()

    def call(self, call: Callable[[], object], size: int = 0) -> None:
        """Make this call in the thread, after the lines that have come so far and before any later one.

        One that brings `size` bytes of metrics is skipped if the consumer is too far behind.
        """
        if size and self._accepted - self._done > MAX_WAITING:
            self._skipped_calls += size
            return
        self._accepted += size
        self._calls.append((self.buffer.received, size, call))
        self.buffer.arrived.set()

    def hurry(self) -> None:
        """Skip the delay once, as someone waits for a call."""
        self._urgent.set()

    def finish(self, last_call: Callable[[], object]) -> None:
        """Deliver what is buffered, and then make the last call in the thread."""
        self._last_call, self._last_step = last_call, time.monotonic()
        self._ending.set()
        self._urgent.set()
        self.buffer.arrived.set()
        while self._thread.is_alive() and time.monotonic() - self._last_step < WORKER_TIMEOUT_S:
            self._thread.join(0.5)
        if self._thread.is_alive():
            self._warnings.append(f"{self._name} timed out after {WORKER_TIMEOUT_S:.0f} s without progress")
        if self._skipped:
            self._warnings.append(f"{self._name} skipped {self._skipped:,} bytes of output that came too fast")
        if self._skipped_calls:
            self._warnings.append(f"{self._name} skipped {self._skipped_calls:,} bytes of metrics that came too fast")

    def _run(self, setup: Callable[[], object]) -> None:
        with self._guard():
            setup()
            while not self._ending.is_set() or self.buffer or self._calls:
                if not (self._ending.is_set() or self.buffer or self._calls):
                    self.buffer.arrived.wait()
                if len(self.buffer) < BATCH and not self._ending.is_set():
                    self._urgent.wait(self._delay)
                self._urgent.clear()
                self.buffer.arrived.clear()
                with self._guard():
                    self._step()
                self._last_step = time.monotonic()
            for name, lines in self._lines.items():
                with self._guard():
                    if last := lines.close():
                        self._consumer.on_lines(name, last)
            self._last_call()

    def _step(self) -> None:
        end = min(self.buffer.received, self.buffer.passed + BATCH)
        for _ in range(len(self._calls)):
            offset, size, call = self._calls[0]
            if offset > end:
                break
            self._read(until=offset)
            self._calls.popleft()
            self._done += size
            call()
            self._last_step = time.monotonic()
        self._read(until=end)
        for name, lines in self._lines.items():
            if redraws := lines.overdue():
                self._consumer.on_lines(name, redraws)
        while self._system_metrics:
            self._consumer.on_system_metrics(self._system_metrics.popleft())

    def _read(self, until: int) -> None:
        skipped, output = self.buffer.take(until - self.buffer.passed)
        for name, size in skipped.items():
            self._skipped += size
            self._consumer.on_lines(name, [*self._lines[name].close(), f"[trainwire: {size:,} bytes skipped]"])
        for name, data in output.items():
            if lines := self._lines[name].feed(data):
                self._consumer.on_lines(name, lines)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """An internal error loses only the current step, and is reported once, when the job is over."""
        try:
            yield
        except Exception as error:
            if not self._failed:
                self._failed = True
                self._warnings.append(f"{self._name} had an internal error, and may be incomplete: {error!r}")
