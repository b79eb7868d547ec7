"""Card numbers and their 26- and 34-bit Wiegand frames."""

from dataclasses import dataclass

from edge.errors import FacelatchError, GalleryError
from edge.gallery.records import card_value

_NUMBER_BITS = 16
FRAME_SIZES = (26, 34)


class CardError(FacelatchError):
    """A card number or frame is malformed, or does not fit its format. Messages leave the number out."""


@dataclass(frozen=True, repr=False)
class Card:
    """The data bits of a card as one number, so `123/45678` and `8106606` are the same card."""

    value: int

    @classmethod
    def parse(cls, text: str) -> "Card":
        try:
            return cls(card_value(text))
        except GalleryError as error:
            raise CardError(str(error)) from None

    @classmethod
    def from_frame(cls, frame: str) -> "Card":
        """Read a frame of '0' and '1', parity included."""
        if len(frame) not in FRAME_SIZES:
            raise CardError(f"expected a frame of 26 or 34 bits, got {len(frame)}")
        card = cls(int(frame[1:-1], 2))
        if card.frame(len(frame)) != frame:
            raise CardError(f"a {len(frame)}-bit frame has wrong parity")
        return card

    def frame(self, bits: int) -> str:
        """Even parity over the first half, the data from its top bit down, odd parity over the second half."""
        width = bits - 2
        if self.value >> width:
            # Cut to size, it would be somebody else's card.
            raise CardError(f"the card does not fit {bits} bits: the largest is {Card(2**width - 1)}")
        data = f"{self.value:0{width}b}"
        first, second = data[: width // 2], data[width // 2 :]
        return f"{first.count('1') % 2}{data}{1 - second.count('1') % 2}"

    def matches(self, text: str | None) -> bool:
        """Whether this is the card written in a person's record. A missing or malformed one is not."""
        try:
            return text is not None and Card.parse(text) == self
        except CardError:
            return False

    def __str__(self) -> str:
        return "{}/{}".format(*divmod(self.value, 1 << _NUMBER_BITS))
