"""Masks secrets in text, in linear time and without changing the number of lines.

Secrets are looked for in a copy of the text without colour codes and escapes, and masked in the original. What is
masked in a line depends only on that line and earlier ones, so a stream gives the same result however it is cut.
No pattern repeats without bound unless it then consumes what it has read.
"""

import dataclasses
import operator
import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any, Literal, TypeVar, cast

from ahocorasick_rs import AhoCorasick, Implementation

MASK = "[REDACTED]"
CONTEXT_LINES = 2  # earlier lines that can name a value
CONTEXT_CHARACTERS = 1000

T = TypeVar("T")
Span = tuple[int, int]
# What a name says of its value: it is a password; a key; a key, or else a piece of text; a key only if it is random.
Kind = Literal["password", "key", "token", "other"]

_IDENTIFIERS = ("id", "run_id", "stream")  # fields that things are looked up by
_NUMBERS = frozenset({int, float, bool, type(None)})
_compile = cache(re.compile)  # on first use, so that importing costs nothing

# Colour and cursor codes, also as a repr, JSON, syslog or a paste spells them, and escapes in a string.
# Each alternative begins with a literal character, which lets `re` skip ordinary text several times faster.
_CSI = r"\[[0-9;:?]{0,40}[A-Za-z]"
_ESCAPE = (
    rf"\x1b(?:{_CSI}|\][^\x07\x1b\n]{{0,2000}}(?:\x07|\x1b\\)|\(B)|\\\\{{0,3}}(?:(?:x1[bB]|033|u001[bB]|e){_CSI}|[nrt/])"
    rf"|\^\[{_CSI}|#033{_CSI}|\u241b{_CSI}|\ufffd{_CSI}|\[[0-9;]{{1,20}}m(?![s\]])"
)
_ENCODED = r"%(?:25)?[0-7][0-9A-Fa-f]|\\\\{0,3}(?:u00|x)[2-7][0-9A-Fa-f]|&(?:quot|apos|amp|lt|gt|#\d\d|#x[2-7]\w);"
_ENTITIES = {"&quot;": '"', "&apos;": "'", "&amp;": "&", "&lt;": "<", "&gt;": ">"}
_UNESCAPED = {"n": "\v", "r": "\v", "t": "\t", "/": "/"}  # \v: a line ends within a string

# What Ray, torchrun, srun, kubectl, Compose or a logger puts before a line, and the side of a box.
_LINE_PREFIX = (
    r"(?:[ \t]{0,80}(?:\[[^\]\n'\"]{1,80}\]:?|\([^)\n'\"]{1,80}\)|\d[\d:.,TZ+/-]{0,40}(?= )|std(?:out|err) [FP]"
    r"|(?:DEBUG|INFO|WARNING|ERROR)(?::[\w.]{1,60}:|\b:?)|[\w.-]{1,60}(?: {1,20}\||:(?=   ))|[│┃|])){0,6}[ \t]{0,200}"
)
_NEXT_LINE = r"[ \t]{0,200}(?:[│┃|\\]|[\w.-]{1,60}\.py:\d{1,6})?\r?[\n\v]{1,2}" + _LINE_PREFIX
_QUOTE = r"""(?:\\{0,7}["'])"""

# Tokens that their issuers mark with a prefix. The first kind go on in letters and digits only.
_PLAIN_PREFIXES = (
    *("hf_", "hf_oauth_", "api_org_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "gsk_", "r8_", "npm_", "dapi", "dop_v1_"),
    *("rpa_", "sk_live_", "rk_live_", "sk_test_", "whsec_", "glsa_", "pplx-", "xai-", "csk-", "tvly-", "tvly-dev-"),
    *("AKCp", "AGE-SECRET-KEY-", "KGAT_"),
)
_PREFIXES = (
    *("sk-", "wandb_v1_", "github_pat_", "glpat-", "glrt-", "gldt-", "glptt-", "glcbt-", "xapp-", "AIza", "GOCSPX-"),
    *("xoxa-", "xoxb-", "xoxc-", "xoxe-", "xoxp-", "xoxr-", "xoxs-", "ya29.", "1//0", "nvapi-", "pypi-Ag", "dckr_pat_"),
    *("lsv2_", "pcsk_", "hvs.", "hvb.", "ATATT3", "sntrys_", "sntryu_", "tskey-", "SG.", "glc_", "tgp_v1_"),
)
_PREFIX_OF_TRIGGER = {prefix.lower(): prefix for prefix in (*_PLAIN_PREFIXES, *_PREFIXES)}

# Trigger words in lower case, and a pattern whose last group is the secret.
_ARGUMENT = r"""(?:"(?!\$)([^"\n]{1,512})|'([^'\n]{1,512})|(?![$<*-])([^\s"']+))"""
_WORDS = r"(?: {1,8}[^\s|;&]{1,200}){0,20}? {1,8}"
_SCHEME = r"(?:bearer|basic|token|api-?key|key|negotiate)"
_SHAPES = (
    (("akia", "asia", "ltai"), r"(?<![A-Z0-9])((?:AKIA|ASIA)[A-Z0-9]{16}|LTAI[A-Za-z0-9]{12,20})\b"),
    (("absk", "ls0tls1crudjti"), r"((?:ABSK|LS0tLS1CRUdJTi)[A-Za-z0-9+/]{60,}=*)"),  # the second is PEM in base64
    (("q~",), r"(?<![\w~.-])([\w~.-]{3}\dQ~[\w~.-]{31,40})"),  # Microsoft Entra
    (("eyj",), r"(?<![\w-])(eyJ[\w-]{8,}\.eyJ[\w-]{8,}(?:\.[\w-]*)?)"),
    (("hooks.slack.com",), r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]{10,})"),
    (("/webhook",), r"(?:discord(?:app)?\.com/api/webhooks|office\.com/webhookb2)/([\w@/-]{20,})"),
    ((":aa",), r"(?<!\d)\d{8,10}:(AA[\w-]{30,})"),  # Telegram
    # A classic W&B key looks just like a git hash, so only its context identifies it.
    (
        ("login", "api key"),
        r"(?i)(?:wandb[ .]login|api key)(?:(?!commit|revision|sha\b)[^\n]){0,100}?"
        r"(?<![\w-])((?:local-)?[0-9a-f]{40})\b",
    ),
    (
        ("authorization",),
        rf"(?i)authorization{_QUOTE}?\]?[ \t]{{0,8}}[:=,][ \t]{{0,8}}[bf]?{_QUOTE}?"
        rf"{_SCHEME} {{1,8}}([\w.~+/=:-]+)",
    ),
    (("bearer ",), r"(?i)\bbearer (?=[\w.~+/=-]{0,40}\d|[\w-]{24})([\w.~+/=-]{12,})"),
    (("cookie:",), r"""(?i)\bcookie: (?=[\w.-]{1,80}=)([^\n\r\v"']+)"""),
    (("trainwire://",), r"trainwire://[\w.-]{1,60}:([\w.@:+/-]+)"),  # an invitation, whole or cut short
    # After a colon, digits and a slash are a port and a path.
    (("://",), r"""://(?!\[)[^\s/:"']{0,256}:(?!\d{1,5}[/?,]|[$*{<\\])([^\s/"']{1,512}|[^\s"'@]{1,128})@"""),
    (("://",), r"://(?=[\w-]{0,255}\d|\w{20})([\w-]{20,256})(?::|:x-oauth-basic)?@"),
    (("sig=", "signature=", "key="), r"(?i)[?&](?:sig|key|(?:x-amz-|x-goog-)?signature)=([\w%+/=~-]{16,})"),
    (("curl ",), rf"""curl{_WORDS}(?:-[a-zA-Z]{{0,4}}[uU] ?|--(?:proxy-)?user[ =])["']?[^\s:]{{0,99}}:{_ARGUMENT}"""),
    (("login ",), rf"(?:docker|podman|buildah|skopeo|oras|registry|az|oc) login{_WORDS}-p[ =]?{_ARGUMENT}"),
    (("wandb.login(",), rf"wandb\.login\({_NEXT_LINE}(?:key=)?{_QUOTE}([\w-]{{20,}})"),
    (("login",), rf"echo (?:-n )?(?=[^\n|]{{1,512}}\| ?[\w -]{{1,40}} login\b){_ARGUMENT}"),
    (('"username"',), r'"username": ?"[^"\n]{1,99}", ?"key": ?"([^"\n]+)'),  # kaggle.json
    (("sshpass ",), rf"sshpass -p ?{_ARGUMENT}"),
    (("mysql",), rf"\bmysql(?:dump|admin)?{_WORDS}-p{_ARGUMENT}"),
    (("redis-cli ",), rf"redis-cli{_WORDS}-a {_ARGUMENT}"),
    (
        ("mc alias ", "mc config "),
        rf"mc (?:alias set|config host add) \S{{1,99}} http\S{{1,200}} \S{{1,99}} {_ARGUMENT}",
    ),
    (("login ",), r"(?:machine \S{1,200}|default)\s{1,20}login \S{1,200}\s{1,20}password {1,8}(\S+)"),  # .netrc
    (("auth",), r"""(?:\b(?:\w{1,20}_)?auth ?= ?|(?:Basic|Digest)Auth)\([^,()\n]{1,99}, ?["']([^"'\n]+)"""),
)

_NAME_WORDS = ("pass", "pwd", "secret", "key", "token", "auth", "cookie", "credential", "wandb")
_NOT_A_METRIC = r"""(?![\w-]{0,24}["']?[:=] ?-?\d+\.\d+[\s,}])(?!(?<=token)[s_][\w-]{0,24}["']?[:= ] ?\d{1,12}[\s,}])"""
# The rest of a name, and what separates it from its value. The group that matches says how surely a value follows.
_AFTER_NAME = (
    rf"[\w-]{{0,24}}(?P<name_end>)(?![\w-])(?:"
    rf"(?P<entry>(?:{_QUOTE}?[,:]?|</name>) ?\{{?(?:{_NEXT_LINE})?(?:desc: null{_NEXT_LINE})?"
    rf"(?:{_QUOTE}?[Vv]alue{_QUOTE}?[:=] ?|<value>))"
    rf"|(?P<wrapped>{_QUOTE}?(?: ?[:=,](?: ?[\[(]| [|>]-?)?)?{_NEXT_LINE}(?:- )?)"
    rf"|(?P<equals>(?:{_QUOTE}?\]?|: [\w\[\]| ]{{1,30}}?)[ \t]{{0,40}}(?::=|=>|=(?!=)|[=!]=(?= ?{_QUOTE}))[ \t]{{0,40}}"
    r"|>(?=[^<\n]{1,512}</)| ?\.{3,100} {1,8})"
    rf"|(?P<colon>{_QUOTE}?\]?[ \t]{{0,40}}(?::(?!:)|[│┃]|\|(?= ))[ \t]{{0,80}})"
    rf"|(?P<comma>{_QUOTE}, ?(?=b?{_QUOTE}))"
    r"|(?P<space>[ \t]{1,80}(?:(?:is|was|provided|to)(?:: | ))?))?"
)
_AFTER_MARKUP = r"(?: \[None\]|: !!str|: \{.\w{1,30})?[^\w\n\v]{1,100}(?<![/.-])([\w+/-]{16,512}=*)"
_QUOTED = (
    r"""(?:Secret(?:Str)?\()?[bfru]?(?P<quote>\\{0,7}["'])(?P<quoted>(?:(?!(?P=quote))(?:\\\\\\"|\\.|[^\n\\]))*)"""
)
# A bare password may hold any punctuation, but a key ends where a list, a URL or a tag goes on.
_PASSWORD = _QUOTED + r"""|(?P<bare>(?:(?!</|\\+["']|&\w{1,40}=)[^\s"'│]|(?<=\w)["'](?=\w))+)"""
_KEY = _QUOTED + r"""|(?P<bare>[^\s"'`,;&<\\│]+(?:,[\w-]{16,}(?![\w=:-]))*)"""

_PASSWORD_NAME = (
    r"(?:password|passwd|passphrase|[a-z]_pwd|^__pass|(?:db|user|smtp|admin|redis|proxy|ssh|require)_?pass)s?$"
)
_KEY_NAME = (
    r"(?:secret|(?:api|access|secret|private|account|auth|wandb|openai|license|subscription|master|signing"
    r"|encryption|shared|kaggle)_?keys?"
    r"|(?:access|auth|api|hf|hub|huggingface|wandb|refresh|session|security|bearer|github|gitlab|gh|slack|bot|private"
    r"|sas|vault|trainwire)_?token|trainwire_invitation|^authorization|^cookie)$"
)
_TOKENIZER_NAME = (
    r"(?:^|_)(?:pad|eos|bos|eot|eod|unk|sep|cls|mask|special|start|end|stop|image|video|audio|think|first|last|next"
    r"|new|per|unexpected)_tokens?$"
)
_LOOKUP_KEY_NAME = (
    r"(?:^|_)(?:cache|hash|sort|group|partition|primary|idempotency|object|s3|run|task|job|request|sample|data"
    r"|dataset|model|store|rng|public|pub|missing|unexpected)_keys?$"
)
_ABOUT_A_SECRET = r"id|ids|name|names|file|path|dir|url|uri|env|var|type|hash|sha\d*|digest|ref|arn|version|prefix"
_PLACEHOLDER = (
    r"(?i)none|null|nil|nan|-?inf|true|false|\*+|x{3,}|\.{3}|<[^>]*>?|\$\{?[A-Z_]+\}?|\$[({].*|\{[\w.]*\}?|\{\{.*|%s"
    r"|\[REDACTED\]?|[{\[(|>~-]?|>-|\[\]|\(\)|empty|\?{3}|-?\d+\.\d+(?:e[+-]?\d+)?"
)
_CODE = r"[a-z_][a-z_.]*[(\[].*|(?:self|args|cfg|config|os|settings|opts?)\.[\w.]+|str|bool|[A-Z][A-Za-z]+\[[a-z].*"
_PROSE = (
    r"(?i)(?:an?|the|is|it|no|not|must|should|cannot|can|please|you|your|this|missing|required|invalid|expired"
    r"|incorrect|wrong|expected|unset|set|field|flag|option|or|and|value|too|authentication|permission|failed|error)[.:!]?"
)
_MEASUREMENT = r"[\d.,e+-]+(?:[a-zA-Zµ%]{1,6}(?:/[a-z]{1,10})?)?"

_PEM_BEGINS = r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
_PEM_BODY = r"[A-Za-z0-9+/=]{40,}|(?:^|(?<=[:)\]│] ))[ \t]{0,40}(?:[A-Za-z0-9+/=]{4}){1,10}(?=[ │]{0,200}\r?$)"
_PEM_HEADER = r"Proc-Type:|DEK-Info:|Version:|Comment:|^\s*$"


def redact(text: str) -> str:
    """The text with `[REDACTED]` in place of each secret."""
    return Redactor().redact(text)


def redact_fields(value: T) -> T:
    """A copy of nested dicts, lists and dataclasses without secrets, whether inside a text or under a sensitive key."""
    secrets = environment_secrets()
    known = tuple(secrets)

    @cache
    def clean(text: str) -> str:
        return _redact_short(text, known) if len(text) <= 300 else Redactor(secrets).redact(text)

    def change(name: str, text: str) -> str:
        return text if name in _IDENTIFIERS else MASK if is_secret(name, text) else clean(text)

    return _map_strings(value, "", change, redact_words)


@lru_cache(4096)  # the API's answers repeat the same names and titles
def _redact_short(text: str, secrets: tuple[str, ...]) -> str:
    return Redactor(list(secrets)).redact(text)


def redact_data(value: T, *, is_trained_on: bool) -> T:
    """The same for data, in which `password = "x"` may be the very thing to learn, so only what is certain goes.

    That is a key of this process's own, and in what is not trained on also one with an issuer's prefix or a key's name.
    """
    secrets = list(filter(_is_random, environment_secrets()))

    def clean(name: str, text: str) -> str:
        spans = list(_find_known(text, secrets))
        if not is_trained_on:
            if _kind_of_name(name[-64:]) in ("password", "key") and _is_random(text):
                return MASK
            view = _View(text, _ESCAPE)
            spans += (
                view.original(span)
                for prefix in _PREFIX_OF_TRIGGER.values()
                if prefix in view.text
                for span in _find_tokens(view, prefix)
            )
        return _mask(text, 0, spans)

    return _map_strings(value, "", clean) if secrets or not is_trained_on else value


def redact_words(words: list[Any]) -> list[Any]:
    """Masks what shows as a secret only beside the words before it, as in a command or a (name, value) pair."""
    if len(words) < 2 or not any(isinstance(word, str) for word in words):
        return [_redact_word(None, word, is_pair=False) for word in words]
    texts = [word if isinstance(word, str) else "" for word in words]
    starts = list(accumulate((len(text) + 1 for text in texts), initial=0))
    view = _View(" ".join(texts), _ESCAPE)
    spans: dict[int, list[Span]] = {}
    for start, end in map(view.original, _find(view, [])):
        index = bisect_right(starts, start) - 1
        spans.setdefault(index, []).append((start - starts[index], min(end - starts[index], len(texts[index]))))
    safe = []
    for index, word in enumerate(words):
        clean = _redact_word(words[index - 1] if index else None, word, is_pair=len(words) == 2)
        safe.append(_mask(word, 0, spans[index]) if clean is word and texts[index] and index in spans else clean)
    return safe


def _redact_word(before: object, word: Any, is_pair: bool) -> Any:
    """A word's value may hold spaces, so all of it goes."""
    if not isinstance(word, str):
        return word
    if isinstance(before, str) and "=" not in before and not word.startswith("--"):
        is_name = before.startswith("-") or (is_pair and before.isupper() and not word.isupper())
        if is_name and is_secret(before, word):
            return MASK
    name, assigns, value = word.partition("=")
    return f"{name}={MASK}" if assigns and re.fullmatch(r"[\w.+-]+", name) and is_secret(name, value) else word


def name_of(key: object, fields: Mapping[Any, Any]) -> str:
    """The name of an entry's value. In `{"name": "API_KEY", "value": ...}`, that is another entry."""
    name = fields.get("name") or fields.get("key") if key == "value" else None
    return name if isinstance(name, str) else str(key)


def _map_strings(
    value: T, name: str, change: Callable[[str, str], str], of_list: Callable[[list[Any]], list[Any]] = list
) -> T:
    """What does not change is returned itself, not a copy."""
    item: Any = value
    if isinstance(item, str):
        return value if (text := change(name, item)) == item else cast(T, text)
    if isinstance(item, list | tuple) and not _NUMBERS.issuperset(map(type, item)):
        items = of_list([_map_strings(each, name, change, of_list) for each in item])
        return value if all(map(operator.is_, items, item)) else cast(T, items)
    if isinstance(item, dict) or hasattr(item, "__dataclass_fields__"):
        old = item if isinstance(item, dict) else {f.name: getattr(item, f.name) for f in dataclasses.fields(item)}
        new = {
            key: each if type(each) in _NUMBERS else _map_strings(each, name_of(key, old), change, of_list)
            for key, each in old.items()
        }
        if not all(map(operator.is_, new.values(), old.values())):
            return cast(T, new if isinstance(item, dict) else dataclasses.replace(item, **new))
    return value


class Redactor:
    """Redacts one stream, which comes in pieces of whole lines: a secret may begin in one and end in another."""

    def __init__(self, secrets: list[str] | None = None) -> None:
        """`secrets` are masked wherever they appear. By default they are those now in the environment."""
        self._secrets = secrets
        self._context = ""
        self._in_pem = False
        self._ended_in_secret = False

    def redact(self, text: str) -> str:
        start, whole = len(self._context), self._context + text
        secrets = environment_secrets() if self._secrets is None else self._secrets
        view = _View(whole, _ESCAPE)
        found = [*_find(view, secrets), *self._find_pem(view.text, view.position_of(start))]
        spans = list(map(view.original, self._with_wrapped_parts(view.text, view.position_of(start), found)))
        if _compile(_ENCODED).search(whole):
            decoded = _View(whole, f"{_ESCAPE}|{_ENCODED}")
            spans += map(decoded.original, _find(decoded, secrets))
        if any(secret in text for secret in secrets):  # one that itself holds what looks like an escape
            spans += _find_known(whole, secrets)
        self._context = "\n".join(whole[-CONTEXT_CHARACTERS:].split("\n")[-CONTEXT_LINES:]) + "\n"
        return _mask(whole, start, spans)

    def _find_pem(self, text: str, at: int) -> Iterator[Span]:
        if not self._in_pem and "PRIVATE KEY" not in text:
            return
        for line in text[at:].split("\n"):
            first, *keys = re.split(f"({_PEM_BEGINS})", line)
            if self._in_pem:
                body = [(at + part.start(), at + part.end()) for part in re.finditer(_PEM_BODY, first)]
                yield from body
                # A key that was cut short must not swallow the rest of the log.
                self._in_pem = "-----END" not in first and bool(body or re.search(_PEM_HEADER, first))
            at += len(first)
            for header, rest in zip(keys[::2], keys[1::2], strict=True):
                inline, end, _ = rest.partition("-----END")
                at += len(header)
                if re.search(r"[A-Za-z0-9]{4}", inline):
                    yield at, at + len(inline)
                self._in_pem = not end
                at += len(rest)
            at += 1

    def _with_wrapped_parts(self, text: str, start: int, spans: list[Span]) -> list[Span]:
        """A terminal, rich or pprint wraps a long secret: a random word that begins the next line is more of it."""
        ends = {end for _, end in spans if end >= start} | ({start - 1} if self._ended_in_secret else set())
        self._ended_in_secret = False
        for end in list(ends):
            wrapped = _compile(rf"{_QUOTE}?,?{_NEXT_LINE}(?:- )?{_QUOTE}?([\w+/.~-]+=*)(?![^\s\"'\\,)\]}}@&])")
            while (part := wrapped.match(text, end)) and _is_random(part[1]):
                spans.append(part.span(1))
                if (end := part.end()) in ends:
                    break
                ends.add(end)
            self._ended_in_secret |= len(text) - end < 300 and bool(
                _compile(rf"{_QUOTE}?,?{_NEXT_LINE}").fullmatch(text[end:] + "\n") and "\n" not in text[end:]
            )
        return spans


class _View:
    """Text with the matches of a pattern removed or decoded, and the way back to positions in the original."""

    def __init__(self, original: str, pattern: str) -> None:
        self.cuts = [0]  # where each stretch that is as in the original begins
        self._origins = [0]
        self._ends: list[int] = []  # of those stretches, in the original
        parts, length = [], 0
        for match in _compile(pattern).finditer(original):
            part = original[self._origins[-1] : match.start()] + _decoded(match[0])
            parts.append(part)
            self.cuts.append(length := length + len(part))
            self._ends.append(match.start())
            self._origins.append(match.end())
        self.text = "".join(parts) + original[self._origins[-1] :]
        self._ends.append(len(original))

    def original(self, span: Span) -> Span:
        first, last = bisect_right(self.cuts, span[0]) - 1, max(0, bisect_left(self.cuts, span[1]) - 1)
        start, end = (
            self._origins[index] + at - self.cuts[index] for index, at in zip((first, last), span, strict=True)
        )
        return start, end if end <= self._ends[last] else self._origins[last + 1]

    def position_of(self, original: int) -> int:
        index = bisect_right(self._origins, original) - 1
        return self.cuts[index] + original - self._origins[index]

    def begins_word(self, at: int) -> bool:
        return not self.text[at - 1 : at].isalnum() or self.cuts[bisect_right(self.cuts, at) - 1] == at


@lru_cache(maxsize=1024)
def _decoded(escape: str) -> str:
    if "[" in escape or escape[0] == "\x1b":
        return ""
    if escape[-1] in _UNESCAPED:
        return _UNESCAPED[escape[-1]]
    if escape in _ENTITIES:
        return _ENTITIES[escape]
    digits = escape.rstrip(";")[-2:]
    if not re.fullmatch(r"[0-9A-Fa-f]{2}", digits):
        return " "
    return chr(int(digits, 10 if escape.startswith("&#") and "x" not in escape else 16)).replace("\n", "\v")


def _mask(text: str, done: int, spans: list[Span]) -> str:
    parts: list[str] = []
    for start, end in sorted(spans):
        if end > max(start, done):
            if start > done or not parts:
                parts += [text[done:start], MASK]
            parts.append("\n" * text.count("\n", max(start, done), end))
            done = end
    return "".join(parts) + text[done:]


def _find(view: _View, secrets: list[str]) -> Iterator[Span]:
    text = view.text
    lowered = text.encode("ascii", "replace").decode().lower()  # of the same length
    yield from _find_known(text, secrets)
    for trigger in set(_triggers().find_matches_as_strings(lowered, overlapping=True)):
        if trigger in _PREFIX_OF_TRIGGER:
            yield from _find_tokens(view, _PREFIX_OF_TRIGGER[trigger])
        for triggers, pattern in _SHAPES:
            if trigger in triggers:
                yield from (match.span(match.lastindex or 0) for match in _compile(pattern).finditer(text))
        if trigger in _NAME_WORDS:
            yield from _find_named(text, lowered, trigger)


@cache
def _triggers() -> AhoCorasick:
    """Finds in one pass which of the patterns are worth trying."""
    words = {*_NAME_WORDS, *_PREFIX_OF_TRIGGER, *(word for triggers, _ in _SHAPES for word in triggers)}
    return AhoCorasick(words, implementation=Implementation.DFA)


def _find_known(text: str, secrets: list[str]) -> Iterator[Span]:
    for secret in secrets:
        if secret in text:
            yield from (match.span() for match in re.finditer(re.escape(secret), text))


def _find_tokens(view: _View, prefix: str) -> Iterator[Span]:
    text = view.text
    is_plain = prefix in _PLAIN_PREFIXES
    rest = r"[A-Za-z0-9]*" if is_plain else r"[\w-]*(?:\.[\w-]+)*" if prefix.endswith(".") else r"[\w-]*"
    for match in _compile(re.escape(prefix) + rest).finditer(text):
        body = match[0].removeprefix(prefix)
        if is_plain and len(body) >= 30 and "_" in prefix:
            yield match.span()
        elif view.begins_word(match.start()):
            is_random = _is_random(body)
            if len(body) >= 20 and (is_random or re.search(r"[A-Za-z0-9]{20}", body)):
                yield match.span()
            elif _compile(r"[ │]{0,200}\r?(?:\n|\Z)").match(text, match.end()):
                # Perhaps the start of one that is wrapped. An empty span masks only what continues it.
                yield match.span() if is_random else (match.end(), match.end())


def _find_named(text: str, lowered: str, word: str) -> Iterator[Span]:
    after_name, done = _compile(_AFTER_NAME), 0
    for found in _compile(word + _NOT_A_METRIC).finditer(lowered):
        at = found.start()
        if (match := after_name.match(text, found.end())) and match.end() >= done:
            before = _compile(r"[\w.-]*(?: [a-zA-Z]+)?").match(text[max(0, at - 48) : at][::-1])
            name = (before[0][::-1] if before else "") + text[at : match.end("name_end")]
            if name.rpartition(" ")[2].lower() not in ("key", "token"):  # "API key" is one name
                name = name.rpartition(" ")[2]
            if kind := _kind_of_name(name):
                spans = list(_values(text, match.end(), name, kind, match.lastgroup or ""))
                # Whatever marks stand between them, a random word after a key's name is that key.
                near = kind in ("password", "key") and _compile(_AFTER_MARKUP).match(text, match.end("name_end"))
                if near and _is_random(near[1]):
                    spans.append(near.span(1))
                yield from spans
                done = max([done, *(end for _, end in spans)])


def _values(text: str, at: int, name: str, kind: Kind, separator: str) -> Iterator[Span]:
    """The secret at this position, or those in the list that begins here."""
    pattern = _compile(_PASSWORD if kind == "password" or name.lower().endswith("secret") else _KEY)
    opening = _compile(rf"[\[(] ?(?=b?{_QUOTE}|[\w-]{{16}})").match(text, at)
    at = opening.end() if opening else at
    # A bounded look first: a long value that is not secret would be read again for each name in it.
    while peek := pattern.match(text, at, at + 200):
        start, end = _span_of_value(peek)
        if not _is_value_secret(name, kind, separator, text[start:end], bool(peek["quote"]), text[end : end + 40]):
            return
        span = _span_of_value(pattern.match(text, at) or peek)
        yield span
        if not (opening and (comma := _compile(rf"{_QUOTE}?, ?").match(text, span[1]))):
            return
        at = comma.end()


def _span_of_value(match: re.Match[str]) -> Span:
    if match["quote"]:
        return match.span("quoted")
    if match["bare"].startswith(MASK):
        return match.start(), match.start()
    return match.start(), match.start() + len(match["bare"].rstrip(".,:;)]}"))


def _is_value_secret(name: str, kind: Kind, separator: str, value: str, is_quoted: bool, after: str) -> bool:
    if (
        separator == "name_end"
        or not _fits(kind, value)
        or (name.lower() == "authorization" and re.match(rf"(?i){_SCHEME}\b", value))
    ):
        return False
    if name.startswith("--") and separator in ("space", "comma", "equals"):
        return not value.startswith("--") and (separator != "space" or not re.fullmatch(_PROSE, value))
    if not is_quoted and (re.fullmatch(_CODE, value) or value == name.rpartition(".")[2].lstrip("_")):
        return False
    if separator in ("equals", "entry") or (separator == "colon" and is_quoted):
        return True
    if separator == "colon":
        is_sentence = kind != "password" and re.fullmatch(
            r"[A-Za-z]{1,15} [a-z]+(?: .*)?", value + after.split("\n")[0]
        )
        return not (is_sentence or re.fullmatch(_PROSE, value))
    # What follows may be the next word of a sentence, or the next name in a list.
    if re.match(rf"{_QUOTE}?[:=]", after) or re.match(r"[\w.-]+(?::|=[^=])", value):
        return False
    if separator == "comma" and re.match(rf"{_QUOTE}\)", after) and not re.fullmatch(r"[A-Z_]+|[a-z]+_[a-z_]+", value):
        return kind == "password" or name.isupper() or _could_be_token(value)
    if kind == "password":
        return bool(re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])\S{6,}", value)) or _is_random(value)
    is_one_word = name.isalpha() or " " in name
    return _is_random(value) or (kind == "key" and not is_one_word and _could_be_token(value))


def is_secret(name: str, value: str) -> bool:
    """Whether a value with this name, in a config, a flag or the environment, must be hidden."""
    kind = _kind_of_name(name[-64:])
    return kind is not None and _fits(kind, value)


def environment_secrets() -> list[str]:
    """The values of this process's secret variables. Not cached: jobs load their keys late, from a file or a vault."""
    return [
        line
        for name in filter(_kind_of_name, os.environ)
        if is_secret(name, value := os.environ.get(name, ""))
        for line in value.split("\n")
        # Hiding every "password" or "1234" would ruin the log, and reveal what the secret is.
        if len(line) >= (16 if line.isalpha() or line.isdigit() else 8) and "-----" not in line
    ]


def _fits(kind: Kind, value: str) -> bool:
    if re.fullmatch(_PLACEHOLDER, value) or (kind != "password" and re.fullmatch(r"-?\d{1,5}", value)):
        return False
    if kind == "other":
        return len(value) >= 16 and _could_be_token(value) and _is_random(value)
    return kind != "token" or _could_be_token(value)


@lru_cache(maxsize=4096)
def _kind_of_name(name: str) -> Kind | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).lower()
    words = re.sub(r"_?\d+$", "", words)
    if re.search(_PASSWORD_NAME, words):
        return "password"
    if re.search(_KEY_NAME, words):
        return "key"
    if re.search(_TOKENIZER_NAME, words) or re.search(_LOOKUP_KEY_NAME, words):
        return None
    # In training a token is mostly a piece of text, so here the value must also look like a key.
    if words.endswith("token") or name.endswith("_PASS") or re.search(r"(?:^|_)(?:pwd|auth)$", words):
        return None if name == "PWD" else "token"
    if re.search(r"(?:_keys?|tokens|secrets|credentials?|_wandb|(?:^|_)pass)$", words) and " " not in name:
        return "other"
    stem, _, suffix = words.rpartition("_")  # as in HF_TOKEN_WRITE
    if stem and not re.fullmatch(_ABOUT_A_SECRET, suffix) and re.search(f"{_PASSWORD_NAME}|{_KEY_NAME}", stem):
        return "token"
    return None


def _could_be_token(value: str) -> bool:
    if not re.fullmatch(r"[\w~+/][\w.~+/=:,|!%-]{7,}", value, re.ASCII) or re.fullmatch(_MEASUREMENT, value):
        return False
    if value.startswith(("/", "~/")) or "://" in value:  # a path, unless it is base64
        return bool(re.fullmatch(r"[A-Za-z0-9+/]{32,}=*", value)) and _is_random(value)
    return bool(re.search(r"\d", value)) or (len(value) >= 20 and not re.search(r"\.|^[a-z]+(?:_[a-z]+)+$", value))


def _is_random(value: str) -> bool:
    """Whether some part changes between digits, capitals and small letters more often than words and names do."""
    if re.search(r"[0-9a-f]{32}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-", value[:200]):
        return True
    for part in re.findall(r"[A-Za-z0-9]{8,}", value[:200]):
        pieces = len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", part))
        if pieces >= max(4, len(part) / (3 if len(part) < 24 else 4.5)):
            return True
    return False
