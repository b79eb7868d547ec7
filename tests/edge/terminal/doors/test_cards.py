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
    ],
)
def test_known_frames(text, frame):
    assert Card.parse(text).frame(len(frame)) == frame
    assert Card.from_frame(frame).matches(text)


@pytest.mark.parametrize(("text", "bits"), [("256/1", 26), ("16777216", 26), ("65536/1", 34), ("4294967296", 34)])
def test_a_number_that_does_not_fit_is_refused(text, bits):
    with pytest.raises(CardError, match=f"does not fit {bits} bits"):
        Card.parse(text).frame(bits)


@pytest.mark.parametrize("text", ["", "-1", "1/1048576", "1/2/3", "0x", "1_0", "1.0", "٣", "9" * 5000])
def test_malformed_cards_are_refused_and_match_nothing(text):
    with pytest.raises(CardError):
        Card.parse(text)
    assert not Card(0).matches(text)


@settings(derandomize=True)
@given(st.sampled_from([26, 34]), st.integers(0, 2**32 - 1), st.integers(0, 33))
def test_frames_round_trip_and_any_flipped_bit_is_caught(bits, value, position):
    card, position = Card(value % 2 ** (bits - 2)), position % bits
    frame = card.frame(bits)
    assert Card.from_frame(frame) == card == Card.parse(str(card))
    with pytest.raises(CardError, match="parity"):
        Card.from_frame(frame[:position] + "10"[int(frame[position])] + frame[position + 1 :])
