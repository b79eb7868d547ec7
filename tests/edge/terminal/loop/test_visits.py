import time
from datetime import timedelta

import numpy as np
import pytest

from edge.bundle.patterns import CLEAR, EYES, MOUTH, NOSE, pattern_of
from edge.errors import ConfigError
from edge.gallery.schedules import Schedule, Window
from edge.recognizer import Recognizer
from edge.terminal.doors import Card
from edge.terminal.events import utc_now
from edge.terminal.pictures import RefusalPictures
from tests.edge.terminal.loop.doorway import EILEEN, EMPTY, FPS, GRACE, GREEN_SCREEN, nobody, scene, stand

CARD_AND_FACE = {"factors": "card_and_face"}


@pytest.fixture
def searches(site, monkeypatch):
    """The frame and the options of each search made for a visitor."""
    made, judge = [], Recognizer.judge

    def counted(recognizer, face_map, pattern, **options):
        if "attempts" in options:
            made.append((site.terminal.snapshot().frame.number + 1, options))
        return judge(recognizer, face_map, pattern, **options)

    monkeypatch.setattr(Recognizer, "judge", counted)
    return made


def tap(site, card="1/1"):
    return lambda: site.terminal.present_card(Card.parse(card))


def test_a_person_is_granted_once_as_the_pause_ends(site):
    assert site.run(nobody(2), stand(EILEEN, 6)) == [EILEEN]
    (grant,) = (event for event in site.logged() if event.type == "granted")
    assert (grant.person_id, grant.frame, grant.details["simulated"]) == (site.eileen.id, 2.5 * FPS, True)
    assert grant.details["score"] < 0.95  # it is not the picture that was enrolled


def test_a_drop_out_is_the_same_visit_and_coming_back_is_another(site):
    assert site.run(stand(EILEEN, 1), nobody(1.5), stand(EILEEN, 2, x=0.3)) == [EILEEN]
    assert site.run(stand(EILEEN, 1), nobody(3), stand(EILEEN, 1)) == [EILEEN, EILEEN]


def test_putting_a_mask_on_earns_no_second_grant(site, networks):
    assert site.run(stand(EILEEN, 1), lambda: networks.cover(NOSE | MOUTH), stand(EILEEN, 2)) == [EILEEN]


@pytest.mark.parametrize(
    "film",
    [
        lambda: [scene(EILEEN, x=x) for x in np.linspace(0, 1, 4 * FPS)],
        lambda: [scene(EILEEN, width=int(width)) for width in np.geomspace(30, 110, 3 * FPS)],
        lambda: stand(EILEEN, 2, width=24),
        lambda: (stand(EILEEN, 0.3) + nobody(0.6)) * 3,
    ],
    ids=["walking past", "walking up", "far away", "glimpsed"],
)
def test_nobody_gets_in_without_pausing_at_the_door(site, film):
    assert site.run(film()) == []


def test_the_trunk_runs_only_in_the_zone_and_nothing_runs_on_a_still_scene(site, networks):
    runs = []
    note = lambda: runs.append(networks.runs.copy())  # noqa: E731
    noise = np.random.default_rng(0).normal(0, 4, (30, *EMPTY.shape))
    grainy = list((EMPTY + noise).astype(np.uint8))
    zone = {"zone": [0.4, 0, 0.9, 1]}
    script = nobody(2), note, grainy, note, stand(EILEEN, 1, x=0.25), note, stand(EILEEN, 1, x=0.6)
    assert site.run(*script, visit=zone) == [EILEEN]
    assert runs[1] == runs[0]
    assert set(runs[2] - runs[1]) == {"detector"}


def test_a_stranger_gets_three_spread_attempts_however_long_they_stay(site, searches):
    assert site.run(stand(GRACE, 20)) == ["unknown"]
    assert len(searches) == 3
    assert min(np.diff([frame for frame, _ in searches])) >= 0.8 * FPS
    (refusal,) = (event for event in site.logged() if event.type == "denied")
    assert (refusal.name, refusal.person_id, refusal.details) == (None, None, {"simulated": True, "cause": "no_match"})


def test_a_mismatch_in_poor_light_is_put_down_to_the_light(site):
    assert site.run([scene(GRACE) // 5] * 6 * FPS) in (["unknown"], ["too_dark"])
    refusal = site.events[-2]
    assert site.reasons("hint") == ["poor_light"] and (
        refusal.reason == "too_dark" or refusal.details["cause"] == "light"
    )


def test_a_stranger_who_leaves_early_is_still_refused(site):
    assert site.run(stand(GRACE, 0.8), nobody(3)) == ["unknown"]


def test_each_person_in_an_unbroken_queue_is_decided_alone(site):
    shown = []
    script = stand(EILEEN, 1), stand(GRACE, 0.5), lambda: shown.append(site.terminal.screen()), stand(GRACE, 3)
    assert site.run(*script, stand(EILEEN, 2)) == [EILEEN, "unknown"]
    assert (shown[0].state, shown[0].name) == ("hold_still", None)
    site.enrol(GRACE)
    assert site.run(stand(EILEEN, 1), stand(GRACE, 1)) == [EILEEN, GRACE]


def test_a_pause_does_not_carry_over_to_the_next_person(site):
    assert site.run(stand(GRACE, 0.4), stand(EILEEN, 0.4)) == []


def test_the_nearer_face_decides(site):
    assert site.run([scene(GRACE, x=0.3, onto=scene(EILEEN, x=0.8, width=40))] * 3 * FPS) == ["unknown"]


def test_swapping_places_wins_no_more_attempts(site, searches):
    site.run((stand(GRACE, 1) + stand(EILEEN, 0.4)) * 8, visit={"backoff_after": 20})
    assert len(searches) == 3


def test_repeated_refusals_back_off_that_face_alone_and_a_card_bypasses_it(site):
    one_try = stand(GRACE, 0.8) + nobody(2.2)
    assert site.run(one_try * 4, stand(EILEEN, 1), nobody(15), one_try)[2:] == ["unknown", "backoff", EILEEN, "unknown"]
    script = one_try * 3, lambda: site.enrol(GRACE, card="2/2"), stand(GRACE, 1), tap(site, "2/2"), stand(GRACE, 1)
    assert site.run(*script)[3:] == ["backoff", GRACE]


def test_of_two_people_side_by_side_each_gets_one_turn(site):
    both = [scene(GRACE, x=0.28, width=62, onto=scene(EILEEN, x=0.72, width=56))] * 12 * FPS
    assert sorted(site.run(both)) == [EILEEN, "unknown"]
    site.enrol(GRACE)
    assert sorted(site.run(both)) == [EILEEN, GRACE]


def test_a_refusal_names_somebody_recognised_and_keeps_a_picture_only_if_asked(site, monkeypatch):
    site.amend(suspended=True)
    script = stand(EILEEN, 1), stand(GRACE, 3)
    site.run(*script)
    assert not (site.folder / "refusals").exists()
    site.run(*script, audit={"refusal_picture_days": 2})
    named, stranger = [event for event in site.logged() if event.type == "denied"][2:]
    assert (named.reason, named.name, stranger.name) == ("suspended", EILEEN, None)

    def readable():
        pictures = RefusalPictures(site.gallery)
        return [pictures.read(event.details["picture"], event.person_id) is not None for event in (named, stranger)]

    assert readable() == [True, True]
    assert not any(b"JFIF" in path.read_bytes() for path in (site.folder / "refusals").iterdir())
    site.gallery.erase(site.eileen.id)
    assert readable() == [False, True]
    later = time.time() + 2 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert readable() == [False, False]
    RefusalPictures(site.gallery).drop_expired()
    assert list((site.folder / "refusals").iterdir()) == []


def test_a_mask_below_the_nose_is_not_enough_where_masks_are_required(site, networks):
    networks.cover(MOUTH)
    script = stand(EILEEN, 2), lambda: networks.cover(NOSE | MOUTH), stand(EILEEN, 1)
    assert site.run(*script, access={"masks": "required"}, visit={"patience_s": 1}) == ["nose_uncovered", EILEEN]
    assert site.reasons("hint") == ["cover_nose"]


def test_a_stolen_card_backs_off_too(site):
    one_try = [tap(site), *stand(GRACE, 0.8), *nobody(2.2)]
    assert site.run(one_try * 4, access=CARD_AND_FACE) == [*["unknown"] * 3, "backoff"]


def test_card_and_face_needs_both_of_one_person(site):
    site.enrol(GRACE, card="2/2")
    assert site.run(stand(EILEEN, 5), access=CARD_AND_FACE) == ["card_required"]
    assert site.reasons("hint") == ["present_card"]
    assert site.run(nobody(0.1), tap(site), nobody(16), access=CARD_AND_FACE) == ["no_face"]
    assert site.run(tap(site, "9/9"), stand(EILEEN, 1), access=CARD_AND_FACE) == ["unknown_card"]
    assert site.run(tap(site, "2/2"), stand(EILEEN, 3), access=CARD_AND_FACE) == ["unknown"]
    assert site.run(tap(site), stand(EILEEN, 1), access=CARD_AND_FACE) == [EILEEN]
    assert site.reasons("granted") == ["card_and_face"]


def test_a_card_does_not_carry_over_to_the_next_person(site):
    assert site.run(stand(GRACE, 0.2), tap(site), stand(EILEEN, 2), access=CARD_AND_FACE) == []


def test_a_gallery_beyond_the_calibration_needs_a_card(site, monkeypatch):
    monkeypatch.setattr("edge.gallery.thresholds.Thresholds.largest_gallery", lambda *_: 1)
    assert site.run(lambda: site.enrol(GRACE), stand(EILEEN, 5), tap(site), stand(EILEEN, 1)) == [
        "card_required",
        EILEEN,
    ]
    with pytest.raises(ConfigError, match="up to 1 people"):
        site.run(live=True)


def test_a_face_that_stays_covered_is_hinted_then_refused_and_can_still_uncover(site, networks, searches):
    networks.cover(EYES | NOSE | MOUTH)
    assert site.run(stand(EILEEN, 8), lambda: networks.cover(CLEAR), stand(EILEEN, 1)) == ["eyes_covered", EILEEN]
    assert (site.reasons("hint"), len(searches)) == (["uncover_eyes"], 1)
    assert "hint" not in {event.type for event in site.logged()}


def test_the_last_attempt_waits_for_the_mask_to_come_off(site, networks, searches):
    networks.cover(NOSE | MOUTH)
    assert site.run(stand(GRACE, 3.5), lambda: networks.cover(CLEAR), stand(GRACE, 0.5)) == ["unknown"]
    assert site.reasons("hint") == ["uncover_face"]
    assert [frame > 3.5 * FPS for frame, _ in searches] == [False, False, True]


@pytest.mark.parametrize(
    ("wearing", "hints", "cause"),
    [("a cap", ["lift_cap"], "cover"), ("a cap and a mask", ["lift_cap"], "cover"), ("a headscarf", [], "cover")],
)
def test_a_cap_is_asked_to_be_lifted_and_a_headscarf_never(site, networks, wearing, hints, cause):
    if wearing == "a headscarf":  # it reaches the corners of the jaw
        networks.cover(pattern_of([6]))
    else:
        networks.cover(NOSE | MOUTH if "mask" in wearing else CLEAR, brow=True)
    site.run(stand(GRACE, 6))
    (refusal,) = (event for event in site.events if event.type == "denied")
    assert (site.reasons("hint"), refusal.details["cause"]) == (hints, cause)


@pytest.mark.parametrize(
    ("masks", "pattern", "decision", "noted"),
    [
        ("allowed", NOSE | MOUTH, EILEEN, None),
        ("logged", NOSE | MOUTH, EILEEN, True),
        ("logged", CLEAR, EILEEN, False),
        ("required", NOSE | MOUTH, EILEEN, True),
        ("required", CLEAR, "mask_required", None),
        ("forbidden", NOSE | MOUTH, "mask_forbidden", None),
    ],
)
def test_mask_policy(site, networks, masks, pattern, decision, noted):
    networks.cover(pattern)
    assert site.run(stand(EILEEN, 2), access={"masks": masks}, visit={"patience_s": 1}) == [decision]
    assert site.events[-2].details.get("masked") is noted


def test_validity_schedules_and_revocation_apply_without_a_restart(site):
    other_day = (utc_now().weekday() + 3) % 7
    site.gallery.put_schedule(Schedule(name="never now", zone="UTC", windows=(Window((other_day,), 0, 1440),)))
    changes = [
        lambda: site.amend(valid_until=utc_now() + timedelta(days=1)),
        lambda: site.amend(schedule="never now"),
        lambda: site.amend(valid_until=utc_now()),
        lambda: site.amend(suspended=True),
        lambda: site.gallery.erase(site.eileen.id),
    ]
    script = [step for change in changes for step in (change, stand(EILEEN, 0.8), nobody(2.2))]
    assert site.run(*script) == [EILEEN, "outside_schedule", "expired", "suspended", "empty_gallery"]


def test_an_artefact_is_refused_without_a_search(site, live_bundle, searches):
    photo = stand(EILEEN, 3, wall=GREEN_SCREEN)
    assert (site.run(photo, bundle=live_bundle), searches) == (["spoof"], [])
    assert site.run(photo, bundle=live_bundle, liveness={"enabled": False}) == [EILEEN]
    assert site.run(stand(EILEEN, 1), bundle=live_bundle) == [EILEEN]


def test_a_live_stranger_lends_no_liveness_to_a_photo(site, live_bundle):
    assert site.run(stand(GRACE, 1), stand(EILEEN, 3, wall=GREEN_SCREEN), bundle=live_bundle) == ["unknown", "spoof"]


def test_the_next_in_the_queue_is_not_taken_for_an_artefact(site, live_bundle):
    site.enrol(GRACE)
    assert site.run(stand(GRACE, 1), stand(EILEEN, 1), bundle=live_bundle, visit={"attempts": 1}) == [GRACE, EILEEN]
