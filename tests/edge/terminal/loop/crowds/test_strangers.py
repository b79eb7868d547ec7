"""Whom whole visits let in, on test sets on which no default was chosen. `-m slow -s` runs them in full."""

import itertools
from collections import Counter
from functools import cache

import numpy as np
import pytest

from edge.terminal import policy
from edge.terminal.visits import Visits
from tests.edge.terminal.loop.crowds.crowd import albums, enrol, framed, granted, mfr2, play

AR_PHOTO = {"bare": 2, "sunglasses": 8, "scarf": 11}
slow = pytest.mark.slow


def ar(data, number, half):
    """One photo each of the first or the second 25 men and women."""
    people = sorted((data / "ar").glob("?-0*"))
    return [sorted(folder.iterdir())[number - 1] for folder in people if (int(folder.name[2:]) > 25) == half]


@pytest.mark.parametrize(
    ("wearing", "pairs"), [("sunglasses", 12), *(pytest.param(wearing, 2500, marks=slow) for wearing in AR_PHOTO)]
)
def test_a_stranger_gains_nothing_by_taking_a_members_place(site, data, analyzer, wearing, pairs):
    members, strangers = (ar(data, AR_PHOTO[wearing], half) for half in (False, True))
    enrol(site, analyzer, ar(data, 1, False))

    def likeness(pair):
        faces = [analyzer.describe(framed(path), analyzer.find_in_frame(framed(path))[:1]) for path in pair]
        return all(faces) and float(np.prod([embedding(found[0]) for found in faces], axis=0).sum())

    embedding = cache(lambda face: analyzer.head.embed(face.map, face.pattern))
    chosen = sorted(itertools.product(members, strangers), key=likeness, reverse=True)[:pairs]  # the hardest first
    swaps = play(site, [[(member, 0.4), (stranger, 3)] for member, stranger in chosen])
    alone = dict(zip(strangers, play(site, [[(stranger, 3.4)] for stranger in strangers]), strict=True))
    after_swap = sum(bool(granted(outcome)) for outcome in swaps)
    by_themselves = sum(member.parent.name in granted(alone[stranger]) for member, stranger in chosen)
    others = sum(bool(granted(alone[stranger])) for _, stranger in chosen)
    print(f"{wearing}: granted after {after_swap} of {len(chosen)} swaps; alone, {others} ({by_themselves} as them)")
    assert sum(map(bool, swaps)) > 0.9 * len(chosen)  # they were seen and answered
    assert after_swap <= others


@pytest.mark.parametrize("pairs", [8, pytest.param(2500, marks=slow)])
def test_a_member_gets_a_turn_after_a_stranger_in_the_same_sunglasses(site, data, analyzer, pairs):
    members, strangers = (ar(data, AR_PHOTO["sunglasses"], half) for half in (False, True))
    enrol(site, analyzer, ar(data, 1, False))
    alone = play(site, [[(member, 1)] for member in members])
    known = [member for member, outcome in zip(members, alone, strict=True) if granted(outcome)]
    chosen = [(stranger, member) for member, stranger in zip(known, strangers, strict=False)][:pairs]
    if pairs > len(chosen):
        chosen = list(itertools.product(strangers, known))
    outcomes = play(site, [[(stranger, 2.4), (member, 1.2)] for stranger, member in chosen], visit={"patience_s": 1})
    missed = sum(not granted(outcome, from_look=1) for outcome in outcomes)
    print(f"members left without a grant: {missed} of {len(chosen)}")
    assert missed <= 0.01 * len(chosen)


@pytest.mark.parametrize(("galleries", "visitors"), [(1, 12), pytest.param(10, 320, marks=slow)])
def test_whole_visits_by_strangers_are_seldom_granted(site, data, analyzer, galleries, visitors):
    singles, strangers = albums(data, 1, 1), albums(data, 3)[:visitors]
    grants, answered, size = 0, 0, min(visitors, 100)
    for gallery in range(galleries):
        enrol(site, analyzer, [album[0] for album in singles[size * gallery :][:size]])
        outcomes = play(site, [[(path, 1.0) for path in album[:4]] for album in strangers])
        grants += sum(bool(granted(outcome)) for outcome in outcomes)
        answered += sum(map(bool, outcomes))
    print(f"strangers' visits granted: {grants} of {galleries * len(strangers)}; answered: {answered}")
    assert answered > 0.95 * galleries * visitors
    assert grants <= 0.002 * galleries * visitors


@pytest.mark.parametrize("members", [8, pytest.param(200, marks=slow)])
@pytest.mark.parametrize("seconds_a_look", [1.0, pytest.param(0.2, marks=slow)])
def test_members_lose_little_to_the_check_on_the_newest_look(
    site, data, analyzer, monkeypatch, members, seconds_a_look
):
    people = albums(data, 4)[:members]
    enrol(site, analyzer, [album[0] for album in people])
    visits = [[(path, seconds_a_look) for path in album[1:4]] * round(1 / seconds_a_look) for album in people]

    def admitted():
        outcomes = play(site, visits)
        return sum(album[0].parent.name in granted(seen) for album, seen in zip(people, outcomes, strict=True))

    checked = admitted()
    monkeypatch.setattr(Visits, "_match_alone", lambda *_: True)
    monkeypatch.setattr(policy, "REPEAT_WORTH", 1)
    unchecked = admitted()
    print(f"members admitted: {checked} of {len(people)}, and {unchecked} on the average alone")
    fewest = 0.6 if seconds_a_look == 1 else 0.3  # quick cuts mix photos in one average, but often allow no pause
    assert checked >= max(unchecked - 0.01 * members, fewest * members)


@slow
def test_people_in_real_masks_get_in(site, data, analyzer):
    people = mfr2(data)
    enrol(site, analyzer, [bare for bare, _ in people])
    photos = [path for _, masked in people for path in masked]
    outcomes = dict(zip(photos, play(site, [[(path, 5)] for path in photos]), strict=True))
    right = {path: granted(outcome) == [path.parent.name] for path, outcome in outcomes.items()}
    first = sum(right[masked[0]] for _, masked in people)
    print(f"first masked photos: {first} of {len(people)}; all: {sum(right.values())} of {len(photos)}")
    print(Counter(event.reason for outcome in outcomes.values() for event, _ in outcome))
    if analyzer.bundle.manifest.liveness:
        checked = play(site, [[(masked[0], 5)] for _, masked in people], liveness={})
        print("first photos, with liveness:", Counter(event.reason for seen in checked for event, _ in seen))
    assert all(right[path] or not granted(outcome) for path, outcome in outcomes.items())
    assert first >= 0.4 * len(people)
    assert sum(map(bool, outcomes.values())) >= 0.97 * len(photos)  # whoever is seen gets an answer


@pytest.mark.parametrize("length", [12, pytest.param(53, marks=slow)])
def test_refusals_in_a_queue_turn_nobody_else_away(site, data, analyzer, length):
    queue = albums(data, 2)[:length]
    enrol(site, analyzer, [album[0] for place, album in enumerate(queue) if place % 3])
    outcomes = play(site, [[(album[1], 2.5)] for album in queue], apart_s=0)
    reasons = [event.reason for outcome in outcomes for event, _ in outcome]
    print(
        f"{reasons.count('match')} granted, {reasons.count('unknown')} unknown, {reasons.count('backoff')} backed off"
    )
    assert reasons.count("unknown") >= length // 3 and "backoff" not in reasons


def test_somebody_with_many_faces_is_still_slowed_down(site, data, analyzer):
    disguises = [album[0] for album in albums(data, 1, 1)[:40]]
    outcomes = play(site, [[(path, 1.0)] for path in disguises], apart_s=0)
    reasons = [event.reason for outcome in outcomes for event, _ in outcome]
    assert reasons.count("unknown") <= 18 and reasons.count("backoff") >= 15
