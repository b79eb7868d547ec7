"""Card numbers and their Wiegand frames."""

from dataclasses import dataclass
from typing import Literal

from edge.errors import FacelatchError, GalleryError
from edge.gallery.cards import card_parts, card_value

FrameSize = Literal[26, 32, 34, 35, 37]

# The bits of the facility code and of the number. 35 is HID's Corporate 1000, and 37 its H10304.
_LAYOUTS = {26: (8, 16), 32: (16, 16), 34: (16, 16), 35: (12, 20), 37: (16, 19)}


class CardError(FacelatchError):
    """A card number or frame is malformed, or does not fit its format. Messages leave the number out."""


@dataclass(frozen=True, repr=False, eq=False)
class Card:
    """Two cards are equal if they are spellings of one: `123/45678` and `8106606`."""

    number: int
    facility: int | None = None  # None: `number` is all the data bits
    data: int | None = None  # all the data bits, of a card that was read from a frame

    @classmethod
    def parse(cls, text: str) -> "Card":
        try:
            facility, number = card_parts(text)
        except GalleryError as error:
            raise CardError(str(error)) from None
        return cls(number, facility)

    @classmethod
    def from_frame(cls, frame: str) -> "Card":
        """Read a frame of '0' and '1', parity included."""
        if (bits := len(frame)) not in _LAYOUTS:
            raise CardError(f"expected a frame of 26, 32, 34, 35 or 37 bits, got {bits}")
        data = int(frame if bits == 32 else frame[2 if bits == 35 else 1 : -1], 2)
        facility, number = divmod(data, 1 << _LAYOUTS[bits][1])
        card = cls(number, facility, data)
        if card.frame(bits) != frame:
            raise CardError(f"a {bits}-bit frame has wrong parity")
        return card

    def frame(self, bits: int) -> str:
        """The data from its top bit down, between the format's parity bits."""
        facility_bits, number_bits = _LAYOUTS[bits]
        facility, number = divmod(self.number, 1 << number_bits) if self.facility is None else self._pair
        if facility >> facility_bits or number >> number_bits:  # cut to size, it would be somebody else's card
            largest = f"{2**facility_bits - 1}/{2**number_bits - 1}"
            raise CardError(f"the card does not fit {bits} bits: the largest is {largest}")
        data = f"{facility:0{facility_bits}b}{number:0{number_bits}b}"
        if bits == 32:
            return data
        if bits == 35:
            frame = _even(_two_in_three(data)) + data
            frame += _odd(_two_in_three(frame[:-1]))
            return _odd(frame) + frame
        half = (len(data) + 1) // 2  # of 35 data bits, the middle one counts in both halves
        return _even(data[:half]) + data + _odd(data[-half:])

    @property
    def _pair(self) -> tuple[int, int]:
        return divmod(self.number, 1 << 16) if self.facility is None else (self.facility, self.number)

    def __str__(self) -> str:
        return "{}/{}".format(*self._pair)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Card) and card_value(str(self)) == card_value(str(other))

    def __hash__(self) -> int:
        return card_value(str(self))


def _even(bits: str) -> str:
    return str(bits.count("1") % 2)


def _odd(bits: str) -> str:
    return str(1 - bits.count("1") % 2)


def _two_in_three(bits: str) -> str:
    return bits[0::3] + bits[1::3]
