import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.terminal.doors import Card, CardError


@pytest.mark.parametrize(
    ("text", "frame"),
    [
        ("1/1", "10000000100000000000000010"),
        ("123/45678", "10111101110110010011011101"),
        (" 123 / 45678 ", "10111101110110010011011101"),
        ("0008106606", "10111101110110010011011101"),
        ("1234/45678", "1000001001101001010110010011011100"),
        ("0x04A1B2C3", "00000100101000011011001011000011"),
        ("1234/567890", "11010011010010100010101010010100100"),
        ("4095/1", "11111111111111000000000000000000010"),
        ("7/1048575", "00000000000111111111111111111111110"),
        ("12345/500001", "0001100000011100111110100001001000010"),
    ],
)
def test_known_frames(text, frame):
    assert Card.parse(text).frame(len(frame)) == frame
    assert Card.from_frame(frame) == Card.parse(text)


@pytest.mark.parametrize(
    ("text", "bits"), [("256/1", 26), ("16777216", 26), ("65536/1", 34), ("1/65536", 34), ("4096/1", 35)]
)
def test_a_number_that_does_not_fit_is_refused(text, bits):
    with pytest.raises(CardError, match=f"does not fit {bits} bits"):
        Card.parse(text).frame(bits)


@pytest.mark.parametrize("text", ["", "-1", "1/1048576", "1/2/3", "0x", "1_0", "1.0", "٣", "9" * 5000])
def test_malformed_cards_are_refused(text):
    with pytest.raises(CardError):
        Card.parse(text)


@settings(derandomize=True)
@given(st.sampled_from([26, 34, 35, 37]), st.integers(0, 2**35 - 1), st.integers(0, 36))
def test_frames_round_trip_and_any_flipped_bit_is_caught(bits, value, position):
    card, position = Card(value % 2 ** (bits - 2 - (bits == 35))), position % bits
    frame = card.frame(bits)
    read = Card.from_frame(frame)
    assert (read.data, Card.parse(str(read)).frame(bits)) == (card.number, frame)
    with pytest.raises(CardError, match="parity"):
        Card.from_frame(frame[:position] + "10"[int(frame[position])] + frame[position + 1 :])
