"""Finds the faults that a phrase names, in any inflection and among other words, as in "my job keeps hanging". Pure."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from trainwire.diagnosis.model import Fault, SymptomRule

MAX_FAULTS = 3
TITLE, SYMPTOM = 0.6, 0.5  # what a word counts for there; in an id or an alias it counts 1

_SUFFIX = re.compile(r"(?<=\w{3})(?:at(?:ions?|e[sd]?|ing)|ences?|ions?|ures?|ings?|ies|ied|ed|es|(?<!s)s|e|y)$")
_IRREGULAR = {"hung": "hang", "frozen": "freeze", "froze": "freeze", "died": "die", "dies": "die", "blew": "blow"}
_FILLERS = """a an the my our its it this is are was were be been has have had got gets get keeps keep kept went goes
    go became becomes to of in on at for from with and or but after during while why what does did do just very all too
    up job jobs run runs ran training train script model always again suddenly seems"""


def stem(word: str) -> str:
    """The same for "collapse", "collapsed" and "collapsing". It is a prefix of most of a word's forms."""
    return re.sub(r"(?<=\w{2})([bdgmnpt])\1$", r"\1", _SUFFIX.sub("", _IRREGULAR.get(word, word)))


def _stems(text: str) -> frozenset[str]:
    return frozenset(stem(word) for word in set(re.findall(r"[^\W_]+", text.lower())).difference(_FILLERS.split()))


class _Wording(NamedTuple):
    fault: str
    names: list[frozenset[str]]  # its id and its aliases
    weights: dict[str, float]


class FaultSearch:
    """An index of the catalogue's ids, aliases, titles and symptoms' names."""

    def __init__(
        self, faults: Iterable[Fault], rules: Iterable[SymptomRule], aliases: Mapping[str, Sequence[str]]
    ) -> None:
        weights: dict[str, dict[str, float]] = {}
        for rule in rules:
            weights.setdefault(rule.fault, {}).update(dict.fromkeys(_stems(rule.name), SYMPTOM))
        self._wordings = []
        for fault in faults:
            names = [name for name in map(_stems, [fault.id, *aliases.get(fault.id, ())]) if name]
            own = dict.fromkeys(_stems(fault.title), TITLE) | {word: 1.0 for name in names for word in name}
            self._wordings.append(_Wording(fault.id, names, weights.get(fault.id, {}) | own))

    def named(self, text: str) -> list[str]:
        """Best first. A fault must have all the words, or most of them and one of its names in full."""
        asked, found = _stems(text), []
        for fault, names, weights in self._wordings if asked else ():
            matched = [weights[word] for word in asked if word in weights]
            share_of_name = max((len(name & asked) / len(name) for name in names), default=0.0)
            if len(matched) == len(asked) or (share_of_name == 1 and 2 * len(matched) >= len(asked)):
                found.append((sum(matched) + share_of_name, fault))
        return [fault for _, fault in sorted(found, key=lambda each: -each[0])[:MAX_FAULTS]]
