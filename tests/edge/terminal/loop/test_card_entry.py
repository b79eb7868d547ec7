"""Getting in without a face."""

import time
from datetime import timedelta

import pytest

from edge.errors import ConfigError
from edge.gallery.pins import hash_pin
from edge.gallery.records import Consent, Person, utc_now
from edge.terminal import card_entry
from edge.terminal.doors import Card
from tests.edge.terminal.loop.doorway import GRACE, nobody, stand

PIN = "2580"


def tap(site, card="2/2"):
    return lambda: site.terminal.present_card(Card.parse(card) if isinstance(card, str) else card)


def type_in(site, keys):
    return lambda: site.terminal.press_keys(keys)


@pytest.fixture
def bo(site):
    return site.gallery.add_person(Person(name="Bo", card="2/2", without_face="card_and_pin", pin_hash=hash_pin(PIN)))


def test_a_card_alone_opens_only_for_those_allowed_it_and_their_face_is_not_refused(site):
    declined = Consent(given_at=utc_now(), withdrawn_at=utc_now())
    bo = site.gallery.add_person(Person(name="Bo", card="2/2", without_face="card", consent=declined))
    assert site.run(stand(GRACE, 0.8), tap(site), stand(GRACE, 3), nobody(3)) == ["Bo"]
    assert site.reasons("granted") == ["card"]
    assert site.run(tap(site, "1/1"), nobody(16)) == ["no_face"]
    site.gallery.update_person(bo.replace(suspended=True))
    assert site.run(tap(site), nobody(0.1)) == ["suspended"]


def test_a_card_or_a_pin_that_waited_for_a_stalled_loop_opens_nothing(site, bo):
    long_ago = time.monotonic() - 3
    assert site.run(lambda: site.terminal.present_card(Card.parse("2/2"), long_ago), nobody(0.1)) == ["expired_card"]
    assert site.run(tap(site), lambda: site.terminal.press_keys(f"{PIN}#", long_ago), nobody(0.1)) == ["stale"]


def test_a_card_works_while_the_camera_is_away(site):
    site.gallery.add_person(Person(name="Bo", card="2/2", without_face="card"))
    assert site.run([None], tap(site), [None], live=True) == ["Bo"]


def test_card_and_pin_needs_both_in_order_and_in_time(site, bo):
    shown = []
    script = tap(site), stand(GRACE, 4), lambda: shown.append(site.terminal.screen().state)
    assert site.run(*script, type_in(site, f"99*{PIN}#"), stand(GRACE, 3)) == ["Bo"]
    assert (shown, site.reasons("granted")) == (["enter_pin"], ["card_and_pin"])
    assert site.run(type_in(site, f"{PIN}#"), tap(site), nobody(16), type_in(site, f"{PIN}#"), nobody(1)) == ["no_pin"]
    assert site.run(tap(site), type_in(site, f"1111#{PIN}#"), nobody(0.1)) == ["wrong_pin"]
    assert "1111" not in repr([event.details for event in site.logged()])


def test_a_card_taken_away_during_the_pin_opens_nothing(site, bo):
    def take_away():
        site.gallery.update_person(bo.replace(card="3/3"))

    assert site.run(tap(site), nobody(0.1), take_away, type_in(site, f"{PIN}#"), nobody(0.1)) == ["unknown_card"]


def test_wrong_pins_lock_the_card_out_across_a_restart_and_for_a_while(site, bo, monkeypatch):
    def one_try(pin):
        return [tap(site), type_in(site, f"{pin}#"), *nobody(0.1)]

    assert site.run(one_try("1111") * 5, one_try(PIN)) == [*["wrong_pin"] * 5, "pin_locked"]
    assert site.run(one_try(PIN)) == ["pin_locked"]
    monkeypatch.setattr(card_entry, "utc_now", lambda: utc_now() + timedelta(minutes=16))
    assert site.run(one_try(PIN)) == ["Bo"]


def test_a_long_card_is_found_by_either_spelling_and_never_as_a_short_one(site):
    for name, card in [("pair", "12/700000"), ("number", str(3 << 19 | 9)), ("short", "8/5")]:
        site.gallery.add_person(Person(name=name, card=card, without_face="card"))
    frames = [Card.parse(card).frame(bits) for card, bits in [("12/700000", 35), ("3/9", 37), ("1/5", 37)]]
    script = [step for frame in frames for step in (tap(site, Card.from_frame(frame)), nobody(0.1))]
    assert site.run(*script) == ["pair", "number", "unknown_card"]


def test_a_real_door_cannot_be_given_a_card(site, chip):
    def rehearse():
        site.terminal.rehearse_card(Card.parse("1/1"), 0)

    with pytest.raises(ConfigError, match="only a simulated door"):
        site.run(rehearse, live=True, relay={"chip": chip.path, "line": 7}, access={"photos_may_open_the_door": True})
