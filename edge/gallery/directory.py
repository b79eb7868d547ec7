"""Names in memory, for sorting and searching. On disk they are only ever encrypted."""

import bisect
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

_FEW_CHANGES = 200  # are cheaper to put in their places than to sort everybody again
# Those that Unicode does not split into a letter and an accent, and the apostrophe that word processors type.
_PLAIN_LETTERS = str.maketrans("łøđðħŧŋ\u0131\u2019", "loddhtni'") | str.maketrans({"æ": "ae", "œ": "oe", "þ": "th"})


def fold(text: str) -> str:
    """Without case or accents: `nunez` finds Ñúñez, and `lukasz` Łukasz."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text.casefold()).translate(_PLAIN_LETTERS)
    return "".join(char for char in decomposed if not unicodedata.combining(char))


class Listing(msgspec.Struct, gc=False):
    """The fields of a stored `Person` that people are found by. It is several times quicker to read."""

    name: str
    external_id: str | None = None
    card: str | None = None
    groups: tuple[str, ...] = ()


class _Line(NamedTuple):
    words: str  # starts with the name, so lines sort by it
    id: str
    name: str
    groups: tuple[str, ...]


class Directory:
    def __init__(self) -> None:
        self.revision = 0
        self._lines: dict[str, _Line] = {}
        self._sorted: list[_Line] | None = None  # made when it is first needed
        self._ids_by_name: dict[str, list[str]] = {}

    def update(self, changes: Iterable[tuple[str, Listing | None]], revision: int) -> None:
        changes = list(changes)  # all read first, so that an error changes nothing
        if len(changes) > _FEW_CHANGES:
            self._sorted = None
        for person_id, person in changes:
            if old := self._lines.pop(person_id, None):
                if self._sorted is not None:
                    del self._sorted[bisect.bisect_left(self._sorted, old)]
                self._ids_by_name[old.name].remove(person_id)
                if not self._ids_by_name[old.name]:
                    del self._ids_by_name[old.name]
            if person:
                words = fold(f"{person.name}\n{person.external_id or ''}\n{person.card or ''}")
                self._lines[person_id] = line = _Line(words, person_id, person.name, person.groups)
                self._ids_by_name.setdefault(person.name, []).append(person_id)
                if self._sorted is not None:
                    bisect.insort(self._sorted, line)
        self.revision = revision

    def named(self, name: str) -> list[str]:
        return list(self._ids_by_name.get(name, ()))

    def search(self, query: str, group: str | None, also: str | None = None) -> Sequence[_Line]:
        """In order, with the person whose id is `also`. It is valid until the next update."""
        if self._sorted is None:
            self._sorted = sorted(self._lines.values())
        lines = self._sorted
        for word in set(fold(query).split()):
            lines = [line for line in lines if word in line.words or line.id == also]
        return lines if group is None else [line for line in lines if group in line.groups]
