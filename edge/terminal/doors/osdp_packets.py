"""Picks this reader's commands out of all that passes on an OSDP bus, however the serial port splits and joins it."""

from binascii import crc_hqx

_MARK, _START = 0xFF, 0x53
_BROADCAST = 0x7F  # a reply has the top bit of its address set, so it is never ours
_HEADER_BYTES = 5  # start, address, two of length, control
_SHORTEST, _LONGEST = 7, 1440
_HAS_CRC = 0x04


class PacketFilter:
    """libosdp takes each read for one packet of its own, and loses the link when other readers' come with it."""

    def __init__(self) -> None:
        self._bytes = b""

    def feed(self, data: bytes, address: int) -> bytes | None:
        """The last whole command for this address. The panel has given up on any before it."""
        heard, ours, done, at = self._bytes + data, None, 0, -1
        # An unfinished packet is passed over, since it may be noise that only looks like the start of one.
        while (at := heard.find(_START, max(at + 1, done))) >= 0:
            length = int.from_bytes(heard[at + 2 : at + 4], "little")
            packet = heard[at : at + length]
            if _SHORTEST <= length <= _LONGEST and len(packet) == length and _is_sound(packet):
                if packet[1] in (address, _BROADCAST):
                    ours = heard[at - 1 : at + length] if at > done and heard[at - 1] == _MARK else packet
                done = at + length
        self._bytes = heard[done:][-_LONGEST:]
        return ours


def _is_sound(packet: bytes) -> bool:
    if packet[_HEADER_BYTES - 1] & _HAS_CRC:
        return crc_hqx(packet[:-2], 0x1D0F) == int.from_bytes(packet[-2:], "little")
    return sum(packet) % 256 == 0
