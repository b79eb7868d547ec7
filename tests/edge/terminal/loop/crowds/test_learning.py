"""What learned looks gain, and that they let nobody else in. `-m slow -s` runs these in full, on test sets."""

import cv2
import numpy as np
import pytest

from edge.gallery.records import MAX_LOOKS
from edge.terminal.doors import Card
from edge.terminal.policy import Policy
from tests.edge.terminal.loop.crowds.crowd import albums, centred, enrol, framed, granted, mfr2, play

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def photos_count_as_live(monkeypatch):
    monkeypatch.setattr(Policy, "may_learn", lambda *_, **__: True)


def come_daily(site, visits, cards=None, days_apart=1):
    """As `play`, with the looks stored as a live terminal stores them."""

    def next_day(visit):
        site.terminal.learner.learn()
        site.terminal._clock.reached()  # as its chores do, or years of refusals would count as a leap
        site.time.ahead_s += days_apart * 86_400
        if cards and visit < len(visits):
            site.terminal.present_card(Card.parse(cards[visit]))

    return play(site, [*visits, [(visits[0][0][0], 0)]], before=next_day)[:-1]


def looks_kept(site):
    return sum(one.origin == "learned" for who in site.gallery.people() for one in site.gallery.templates_of(who.id))


@slow
@pytest.mark.parametrize("by_card", [False, True], ids=["by face", "by card and face"])
def test_people_who_came_in_other_masks_are_refused_less_and_strangers_no_less(site, data, analyzer, by_card):
    people = [(bare, masked) for bare, masked in mfr2(data) if len(masked) > 1]
    names = {bare.parent.name for bare, _ in mfr2(data)}
    strangers = [album[0] for album in albums(data, 1) if album[0].parent.name.replace("_", "") not in names]
    masked_strangers = sorted((data / "real_masks/test/masked").iterdir())
    tries = before = after = kept = 0
    accepted = []
    for held_out in range(max(len(masked) for _, masked in people)):
        probes = [masked[held_out] for _, masked in people if held_out < len(masked)]

        def refused(probes=probes):
            outcomes = play(site, [[(path, 3)] for path in probes])
            return sum(granted(seen) != [path.parent.name] for path, seen in zip(probes, outcomes, strict=True))

        enrol(site, analyzer, [bare for bare, _ in people])
        tries, before = tries + len(probes), before + refused()
        earlier = [
            (path, str(card)) for card, (_, masked) in enumerate(people, 1) for path in masked if path not in probes
        ]
        come_daily(site, [[(path, 3)] for path, _ in earlier], by_card and [card for _, card in earlier])
        after, kept = after + refused(), kept + looks_kept(site)
        visitors = masked_strangers + strangers[400 * held_out :][:400]
        accepted += [bool(granted(seen)) for seen in play(site, [[(path, 2.4)] for path in visitors])]
    print(f"of {tries} visits, refused {before} before and {after} after; {kept} looks kept in all")
    print(f"strangers granted: {sum(accepted)} of {len(accepted)}")
    assert after < before
    assert sum(accepted) <= 0.002 * len(accepted)


@pytest.mark.parametrize(("pairs", "steps"), [(3, 20), pytest.param(30, 200, marks=slow)])
def test_a_record_cannot_be_walked_towards_a_stranger(site, data, analyzer, pairs, steps):
    """The stranger holds the member's card, so that the bar is at its lowest."""
    photos, furthest = [album[0] for album in albums(data, 1, 1)[: 2 * pairs]], 0
    for member, stranger in zip(photos[::2], photos[1::2], strict=True):
        enrol(site, analyzer, [member])
        start, end = (
            analyzer.describe(framed(path), analyzer.find_in_frame(framed(path))[:1])[0].crop
            for path in (member, stranger)
        )
        shares = np.linspace(0, 1, steps)
        blends = [centred(cv2.addWeighted(start, 1 - share, end, share, 0)) for share in shares]
        outcomes = come_daily(site, [[(blend, 0.7)] for blend in blends], ["1"] * steps, days_apart=8)
        assert looks_kept(site) == MAX_LOOKS
        alone = [[(blends[-1], 2.4)], [(stranger, 2.4)]]
        assert not any(map(granted, come_daily(site, alone, ["1", "1"]) + play(site, alone)))
        furthest = max(furthest, *(share for share, seen in zip(shares, outcomes, strict=True) if granted(seen)))
    print(f"{pairs} walks of {steps} visits; the furthest blend that got in was {furthest:.0%} the stranger")
