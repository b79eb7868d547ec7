"""Occlusion patterns: nine bits, one for each face block, numbered by rows (eyes, nose, mouth)."""

from collections.abc import Collection, Iterable

BLOCKS = 9
CLEAR = 0
EYES = 0b000_000_111
NOSE = 0b000_111_000
MOUTH = 0b111_000_000
COMMON_PATTERNS = (CLEAR, MOUTH, NOSE | MOUTH, EYES)


def pattern_of(blocks: Iterable[int]) -> int:
    return sum(1 << int(block) for block in set(blocks))


def blocks_of(pattern: int) -> list[int]:
    return [block for block in range(BLOCKS) if pattern >> block & 1]


def widen(pattern: int, known: Collection[int]) -> int | None:
    """The smallest known pattern that contains this one, lower blocks first; None if there is none."""
    if pattern in known:
        return pattern
    wider = (other for other in known if other & pattern == pattern)
    return min(wider, key=lambda other: (other.bit_count(), -other), default=None)


def closest(pattern: int, known: Collection[int]) -> int:
    """The known pattern that differs from this one in the fewest blocks; the more covered of two such."""
    if pattern in known:
        return pattern
    return min(known, key=lambda other: ((other ^ pattern).bit_count(), -other))


def describe(pattern: int) -> str:
    names = {CLEAR: "clear", EYES: "eyes", MOUTH: "mouth", NOSE | MOUTH: "nose and mouth", EYES | NOSE: "eyes and nose"}
    return names.get(pattern) or "blocks " + ",".join(map(str, blocks_of(pattern)))
