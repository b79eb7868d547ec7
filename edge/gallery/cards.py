"""Card numbers, as they are printed on cards and written in staff lists."""

import re

from edge.errors import GalleryError

# A facility code and a number, or one number: decimal, or hexadecimal where a prefix or a letter says so.
_PAIR = re.compile(r"([0-9]{1,20}) ?[/,:-] ?([0-9]{1,20})")
_DECIMAL = re.compile(r"[0-9]{1,20}")
_HEX = re.compile(r"0x([0-9a-f]{1,16})|([0-9a-f]{1,16})h|((?=.*[a-f])[0-9a-f]{6,16})")


def card_parts(text: str) -> tuple[int | None, int]:
    """The facility code, if one is written, and the number."""
    text = " ".join(text.lower().split())
    if _DECIMAL.fullmatch(text):
        return None, int(text)
    if pair := _PAIR.fullmatch(text):
        if int(pair[2]) >> 20:
            raise GalleryError("the number after a card's facility code can be at most 1048575")
        return int(pair[1]), int(pair[2])
    if digits := _HEX.fullmatch(text):
        return None, int(digits[digits.lastindex or 0], 16)
    raise GalleryError("a card is written as facility/number, such as 123/45678, or as one number, such as 0x7BB26E")


def card_value(text: str) -> int:
    """One number for all of a card's spellings: `123/45678`, `123,45678`, `8106606` and `0x7BB26E` are the same.

    It is the card's data bits, where its number has at most 16. A longer number after a facility code, as on cards of
    35 and 37 bits, gives a value that no frame can hold, so that it is never taken for another card.
    """
    facility, number = card_parts(text)
    if facility is None:
        return number
    return 1 << 128 | facility << 20 | number if number >> 16 else facility << 16 | number
