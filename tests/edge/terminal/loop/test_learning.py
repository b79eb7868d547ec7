from dataclasses import replace
from datetime import timedelta

import pytest

from edge.bundle.patterns import MOUTH, NOSE
from edge.gallery.records import MAX_LOOKS
from edge.recognizer import Recognizer
from edge.terminal import learning
from edge.terminal.doors import Card
from edge.terminal.events import utc_now
from tests.edge.terminal.loop.doorway import EILEEN, nobody, stand, until


def looks(site):
    return [template for template in site.gallery.templates_of(site.eileen.id) if template.origin == "learned"]


def visit(site, card=False, after_hours=0):
    """One visit, and then the chore that a live terminal does by itself."""

    def arrive():
        site.time.ahead_s += after_hours * 3600
        if card:
            site.terminal.present_card(Card.parse("1/1"))

    return [arrive, *stand(EILEEN, 0.8), *nobody(2.2), lambda: site.terminal.learner.learn()]


def test_a_live_terminal_learns_by_itself_and_a_replay_does_not(site, live_bundle):
    assert (site.run(stand(EILEEN, 1), bundle=live_bundle), looks(site)) == ([EILEEN], [])
    site.run(site.visit(), until(lambda: looks(site)), live=True, bundle=live_bundle)
    (look,) = looks(site)
    assert look.crop is None and abs(look.expires_at - utc_now() - timedelta(days=60)) < timedelta(minutes=5)


@pytest.mark.parametrize(
    ("liveness", "card", "wanted", "learned"),
    [(True, False, True, 1), (False, True, True, 1), (False, False, True, 0), (True, True, False, 0)],
)
def test_a_look_needs_liveness_or_a_card_and_the_sites_leave(site, live_bundle, liveness, card, wanted, learned):
    settings = {"bundle": live_bundle, "liveness": {"enabled": liveness}, "access": {"learn_looks": wanted}}
    assert (site.run(visit(site, card), **settings), len(looks(site))) == ([EILEEN], learned)


def test_a_refusal_teaches_nothing(site):
    site.amend(suspended=True)
    assert (site.run(visit(site, card=True)), looks(site)) == (["suspended"], [])


def test_a_match_that_is_not_sure_teaches_only_with_a_card(site, live_bundle, monkeypatch):
    monkeypatch.setattr(learning, "SURE_MARGIN", 0.6)
    assert (site.run(visit(site), bundle=live_bundle), looks(site)) == ([EILEEN], [])
    site.run(visit(site, card=True), bundle=live_bundle)
    assert len(looks(site)) == 1


@pytest.mark.parametrize(("lead", "learned"), [(0.1, 0), (0.2, 1)])
def test_a_near_tie_teaches_nothing(site, monkeypatch, lead, learned):
    judge = Recognizer.judge

    def with_a_lookalike(*arguments, **options):
        verdict = judge(*arguments, **options)
        return replace(verdict, runner_up=verdict.score - lead)

    monkeypatch.setattr(Recognizer, "judge", with_a_lookalike)
    assert (site.run(visit(site, card=True)), len(looks(site))) == ([EILEEN], learned)


def test_looks_are_spaced_and_capped_and_a_masked_one_does_not_wait_for_a_bare_one(site, networks):
    site.run(visit(site, True), visit(site, True, 11))
    assert len(looks(site)) == 1
    site.run(lambda: networks.cover(NOSE | MOUTH), visit(site, True))
    assert [look.pattern for look in looks(site)] == [0, NOSE | MOUTH]
    site.run(*(visit(site, True, 13) for _ in range(MAX_LOOKS)))
    assert [look.pattern for look in looks(site)] == [0, *[NOSE | MOUTH] * (MAX_LOOKS - 1)]
    site.run(visit(site, True, 7 * 24))
    assert [look.pattern for look in looks(site)] == [NOSE | MOUTH] * MAX_LOOKS
