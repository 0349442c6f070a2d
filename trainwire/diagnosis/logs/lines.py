"""Removes what terminals, runtimes and loggers add to a log, and parses each line: its origin, level and text.

Each line is cleaned alone and keeps its number, so where a stream is cut into blocks changes nothing.
"""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

# Where Docker, journald, Cloud Logging, Loki, OpenTelemetry and the JSON loggers put a record's text.
MESSAGE_KEYS = ("log", "MESSAGE", "textPayload", "message", "msg", "event", "text", "line", "body")
ERROR_KEYS = ("exc_info", "exc_text", "exception", "traceback", "stack_trace", "stacktrace", "error", "err")
_LEVEL_KEYS = ("level", "levelname", "severity", "log.level")
_LEVELS = ("DEBUG", "INFO", "WARN", "WARNING", "ERROR", "CRITICAL", "FATAL")
_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_BOOKKEEPING = frozenset({"time", "ts", "timestamp", "created", "lineno", "line", "pid", "process", "thread"})

# Colour and cursor codes, titles and links; then codes whose escape byte a paste has lost or replaced.
_ESCAPES = re.compile(
    rb"\x1b(?:\[[0-9;:?<=>]{0,60}[A-Za-z~]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|[()][A-Z0-9]|[78=>M])"
)
_PASTED = re.compile(rb"(?:\xef\xbf\xbd|\xe2\x90\x9b|\^\[|\\x1b|\\u001b|\\033|#033)?\[[0-9]{1,2}(?:;[0-9]{1,3}){0,4}m")
_OPENS_RECORD = re.compile(rb'\{(?<=\n.) ?"')
_RECORD = rb'(?m)^\{ ?"(?:.*?")??(?:%b)" ?: ?["\[{].*' % "|".join([*MESSAGE_KEYS, *ERROR_KEYS, "jsonPayload"]).encode()


def clean(block: bytes) -> bytes:
    # The search for one byte is many times quicker than that for several.
    if b"\xbb" in block:  # files that were joined, each with its mark
        block = block.replace(codecs.BOM_UTF8, b"")
    if b"\x00" in block:  # a file that was truncated while its writer went on
        block = block.replace(b"\x00", b"")
    if b"{" in block and b'"' in block and (block.startswith(b"{") or _OPENS_RECORD.search(block)):
        block = re.sub(_RECORD, _unwrapped, block)
    if b"\x1b" in block:
        block = _ESCAPES.sub(b"", block)
    if b"\x08" in block:  # Keras backs over its bar
        block = re.sub(rb"\x08+", b"\r", block)
    if b"slurmstepd: " in block:  # Slurm writes into the job's file, even in the middle of a line
        block = re.sub(rb"(?<=\S)slurmstepd: ", b"\rslurmstepd: ", block)
    if b"\r" in block:  # a terminal that passes CRLF on makes it CR CR LF
        block = block.replace(b"\r\n", b"\n").replace(b"\r\n", b"\n")
    return block


def without_escapes(text: str) -> str:
    return _ESCAPES.sub(b"", text.encode(errors="replace")).decode(errors="replace") if "\x1b" in text else text


def without_pasted_colour(line: bytes) -> bytes:
    return _PASTED.sub(b"", line) if b"0m" in line or b"39m" in line else line


def json_object(line: bytes | str) -> dict[str, Any] | None:
    try:
        record = json.loads(line, strict=False)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def one_line(text: str) -> bytes:
    """The reader takes a carriage return as the end of a line that has no number of its own."""
    return text.rstrip("\r\n").replace("\r\n", "\r").replace("\n", "\r").encode(errors="replace")


def _unwrapped(found: re.Match[bytes]) -> bytes:
    line = found[0]
    for _ in range(2):  # a runtime's record may hold a logger's
        record = json_object(line) if line.startswith(b"{") else None
        if record is None or (text := _text(record)) is None:
            break
        line = one_line(text)
    return line


def _text(record: dict[str, Any]) -> str | None:
    for key in ("jsonPayload", "message"):
        if isinstance(record.get(key), dict):
            record = record | record[key]
    journal = record.get("MESSAGE")
    if isinstance(journal, list) and all(isinstance(byte, int) and 0 <= byte < 256 for byte in journal):
        return bytes(journal).decode(errors="replace")  # journald's form for text with colour codes
    chosen = next((key for key in MESSAGE_KEYS if isinstance(record.get(key), str)), None)
    if chosen is None:
        return None
    message: str = record[chosen]
    if chosen in MESSAGE_KEYS[:3]:  # the job's own output, whose level the runtime only guesses
        return message
    level = next((str(record[key]).upper() for key in _LEVEL_KEYS if key in record), "")
    numbers = [f" {k}={v}" for k, v in record.items() if type(v) in (int, float) and k not in _BOOKKEEPING]
    errors = [error for key in ERROR_KEYS if (error := _error_text(record.get(key)))]
    first, *others = message.rstrip("\n").split("\n")
    return "\n".join([f"{level}: " * (level in _LEVELS) + first + "".join(numbers), *others, *errors])


def _error_text(error: object) -> str:
    if isinstance(error, list):
        return "\n".join(str(part).rstrip("\n") for part in error)
    if isinstance(error, dict):
        return ": ".join(part for part in error.values() if isinstance(part, str))
    return error if isinstance(error, str) else ""


class Level(Enum):
    """The log level that a line shows."""

    NONE = "none"
    NOTICE = "notice"  # debug, information or a warning
    ERROR = "error"
    FATAL = "fatal"


@dataclass(slots=True)
class Line:
    """One line of a log, parsed."""

    number: int
    text: str  # the whole line
    origin: str  # the rank, actor or host that a launcher named
    body: str  # what follows the prefixes, with its indentation
    level: Level
    stamped: bool  # a logger's prefix opens it


_TIME = r"\d\d:\d\d:\d\d(?:[.,:]\d+)?(?:Z|\ ?[+-]\d\d:?\d\d|\ [AP]M|\ UTC)?"
_DATE = r"(?:\d{2,4}[-/.])?\d\d[-/.]\d\d(?:[-/]\d{4})?"
_LEVEL = r"(?:DEBUG|INFO|WARNING|WARN|ERROR|ERR(?=\ \w+\.py)|SUCC(?=\ \w+\.py)|CRITICAL|FATAL)"
_PLACE = r"[\w./<>-]{1,150}\.(?:py|cc|cpp|cu|c|h):\d+(?::\w+)?"
_PREFIX = re.compile(
    rf"""(?P<origin>
          \ ?\([^()]{{0,150}}pid=[^()]{{1,80}}\) | \((?:raylet|autoscaler|gcs_server|scheduler)[^()]{{0,60}}\)
        | \((?:EngineCore|APIServer|Worker|VllmWorker|RayWorker)\w{{0,40}}(?:\ rank=\d+)?\)
        | \ ?\[(?:rank\ ?|default)\d+\]:? | \[\d+,[\w:,-]{{1,60}}\]<std(?:out|err)>: | \[pod/[\w./-]+\]
        | \[(?!{_LEVEL})[A-Za-z][\w.-]{{0,60}}(?:\](?=\ {_DATE})|\d\]:(?=\ )|-\d+\](?=\ ))   # a node or a replica
        | [A-Z][a-z]{{2}}\ +\d\d?\ {_TIME}\ [\w.-]{{1,60}}\ [\w.-]{{1,60}}\[\d+\]:   # syslog
        | \ {{0,4}}\d{{1,5}}:(?=\ |$)                     # srun --label
        | (?=[a-z._-]{{0,40}}\d)[a-z\d][a-z\d._-]{{2,60}}:(?=\ |$)   # a host, as pdsh gives it
        | [a-z][\w.-]{{0,60}}[-_]\d+\ +\|                 # docker compose
      )\ ?
    | (?P<time>\[?(?:{_DATE}[T\ _-])?{_TIME}(?:\ std(?:out|err)\ [FP]|(?:\ [ADEPT]{{1,2}}P\d+)+)?\]?:?
        | \[[\d,]{{1,15}}ms\]                             # Omniverse
        | \d{{1,7}}\.\ds[\ \t]\d{{1,7}}(?=[\ \t])           # Kaggle
      )[\ \t]?
    | (?P<logger>
          \[?[IWEF]\d{{3,8}}\ {_TIME}(?:\ +\d+)?\ +{_PLACE}\] | \[[IWEF]\ {_PLACE}\] | [IWEF]\ {_PLACE}\]
        | [IWEF]\ \d+\ \d+\] (?:\ \(\w+\))? (?:\ {_PLACE}:)?
        | \|\ (?:{_LEVEL}|SUCCESS)\ *\|\ [\w.<>]{{1,100}}:[\w<>]{{1,80}}:\d+\ -   # loguru
        | \[(?:Info|Warning|Error|Fatal)\]\ \[[\w.-]{{1,80}}\](?:\ \[py\ std(?:out|err)\]:)?   # Omniverse
        | (?:[-|]\ )?(?:[\w.]{{1,60}}\ -\ )?{_LEVEL}(?:\ *[-|](?=\ )|:[\w.]{{1,80}}:|:|(?=[\ \t]))
        | \[{_LEVEL}(?:\|{_PLACE})?\ *\]:? | \[{_PLACE}\] | {_PLACE}\ --?(?=\ ) | >>(?=\ )
      )[\ \t]?
    | [^|]{{0,60}}\d+%\|[^|]{{0,200}}\|\ *\d+/\d+\ \[[^\]]{{0,300}}\]   # a progress bar that did not end its line
    | \ {{0,8}}[|+](?:\ (?=\ *File\ "|[A-Z]))            # an exception group
    | E\ {{3}}                                           # pytest
    """,
    re.VERBOSE,
)
_LEVEL_WORD = re.compile(
    r"""(?P<NOTICE>\b(?:DEBUG|INFO|WARNING|(?<!NCCL\ )WARN)\b | [Ww]arning(?:\ ?:|\]) | \[(?:[Ii]nfo|[Dd]ebug|[Ww]arn)\]
          | (?:^|[\[\ ])[IW](?:\d{3,8}\ \d\d: | \ \d+\ \d+\] | \ [\w./-]{1,150}:\d+\]))
      | (?P<FATAL>\b(?:FATAL|CRITICAL)\b | \b[Ff]atal(?:\ Python)?(?:\ error)?[:\]] | terminate\ called | what\(\):
          | \bpanicked\ at | (?:^|[\[\ ])(?:F\d{3,8}\ \d\d: | [FC]\ \d+\ \d+\] | F\ [\w./-]{1,150}:\d+\]))
      | (?P<ERROR>\bERROR\b | NCCL\ WARN | (?:^|[\ \[])[Ee]rror(?:\ ?:(?!\ *[-\d.]+(?:$|[\ ,]))|\])
          | (?:^|[\[\ ])E(?:\d{3,8}\ \d\d: | \ \d+\ \d+\] | \ [\w./-]{1,150}:\d+\]))""",
    re.VERBOSE,
)


def prefixes(text: str) -> Iterator[re.Match[str]]:
    """What launchers and loggers put before a line. The last group of each is "origin", "time", "logger" or None."""
    start = 0
    for _ in range(8):
        if (prefix := _PREFIX.match(text, start)) is None:
            return
        start = prefix.end()
        yield prefix


def _with_plain_quotes(text: str) -> str:
    """Forums and word processors curl the quotes of a pasted error."""
    return text if text.isascii() else text.translate(_PLAIN_QUOTES)


def parse_line(number: int, text: str) -> Line:
    origin, start, stamped = "", 0, False
    for prefix in prefixes(text):
        start = prefix.end()
        origin += prefix["origin"] or ""
        stamped |= prefix.lastgroup == "logger"
    word = _LEVEL_WORD.search(text, 0, start + 200)
    level = Level[word.lastgroup or ""] if word else Level.NONE
    return Line(number, text, origin.strip(), _with_plain_quotes(text[start:].rstrip()), level, stamped)
