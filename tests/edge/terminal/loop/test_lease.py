"""A fleet's door, and the age of its roster."""

import time
from datetime import timedelta

import pytest

from edge.gallery import lease
from edge.gallery.lease_watch import LeaseWatch
from edge.gallery.records import new_id, utc_now
from edge.system.clock import Clock
from tests.edge.terminal.loop.doorway import EILEEN, FakeTime, nobody, until

pytestmark = pytest.mark.fleet
DAY_S = 86_400


class Running(FakeTime):
    ran_s = 0

    def wall_s(self):
        return super().wall_s() + self.ran_s

    def uptime_s(self):
        return time.monotonic() + self.ran_s


def confirm(site, days_ago=0):
    site.gallery.set_state(lease.ITEM + site.eileen.id, b"the fleet's")
    confirmed_at = utc_now() - timedelta(days=days_ago)
    lease.write(site.gallery, lease.Lease(site.gallery.generation(), confirmed_at=confirmed_at, nonce=new_id()))


def test_a_cut_off_door_works_and_says_how_stale_it_is_until_the_limit(site):
    def says(text):
        return until(lambda: text in (site.terminal.health().get("roster") or ""))

    def visit():
        yield from site.visit()
        yield from nobody(0.6)

    confirm(site, days_ago=3)
    script = [visit(), says("is 3 days old; everybody will be refused in 4 days")]
    script += [lambda: confirm(site, days_ago=7.01), visit(), says("its limit is 7 days")]
    script += [lambda: confirm(site), visit(), lambda: site.gallery.delete_states(lease.ITEM), visit()]
    decisions = site.run(*script, live=True, visit={"leave_s": 0.5})
    assert decisions == [EILEEN, "roster_stale", EILEEN, "awaiting_approval"]


def test_without_a_trusted_clock_running_time_counts_across_restarts(site):
    confirm(site)
    for day in range(1, 9):
        source = Running(synchronised=False)
        source.ahead_s = (-1) ** day * 1000 * DAY_S  # neither way of being wrong matters
        watch = LeaseWatch(site.gallery, Clock(source=source))
        watch.keep_count()
        source.ran_s = 0.95 * DAY_S
        watch.keep_count()
        assert watch.obstacle(lease.read(site.gallery)) == (None if day <= 7 else "roster_stale")
    confirm(site)
    assert watch.obstacle(lease.read(site.gallery)) is None


def test_a_trusted_clock_that_is_set_back_does_not_make_a_confirmation_young(site):
    confirm(site)
    source = Running()
    watch = LeaseWatch(site.gallery, Clock(source=source))
    assert watch.problem() is None
    source.ran_s, source.ahead_s = 8 * DAY_S, -8 * DAY_S
    assert watch.obstacle(lease.read(site.gallery)) == "roster_stale"
