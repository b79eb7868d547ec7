"""What a month at the door came to, and who has trouble getting in."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from edge.gallery.records import Person
from edge.terminal.audit import AuditError, AuditLog, Filter
from edge.terminal.audit.counts import Count, Period
from edge.terminal.events import Event, utc_now

SAMPLE = 5000  # entries whose encrypted details are read; more would move a share by about a point at most
SOON = timedelta(days=30)
LONGEST_SECONDS = 10
BY_FACE = ("match", "card_and_face")
ALARMS = ("forced", "held", "tamper", "fault")


class Day(msgspec.Struct, frozen=True):
    date: date
    entries: int
    refusals: int


class Absentee(msgspec.Struct, frozen=True):
    id: str
    name: str
    last_entry: date | None  # None: the log holds none


class Ending(msgspec.Struct, frozen=True):
    id: str
    name: str
    what: str  # "access", or "consent": the term for which their data may be kept
    last_day: date


class Report(msgspec.Struct, frozen=True, kw_only=True):
    month: str
    zone: str
    door: str | None
    entries: dict[str, int]  # by reason, the most first, as are the next three
    refusals: dict[str, int]
    mismatch_causes: dict[str, int]  # of the refusals as `unknown`
    alarms: dict[str, int]
    days: list[Day]
    hours: list[int]  # entries in each hour of the day
    first_try: float | None  # the share of entries by face that needed one attempt
    median_seconds: float | None  # from coming to the door until the grant
    slowest_tenth_seconds: float | None
    seconds: list[int]  # entries that took under 1 s, under 2 s and so on; the last holds all that are slower
    sampled: int | None  # the entries that the last four figures rest on, if not all were read
    simulated: bool  # some of the entries that were read came from a simulated door
    absent: list[Absentee]
    ending: list[Ending]


class SecondTries(msgspec.Struct, frozen=True):
    id: str
    name: str
    entries: int
    second_tries: int


def monthly_report(log: AuditLog, month: str | None = None, zone: str | None = None, door: str | None = None) -> Report:
    """`month` is written as 2027-01, and is this one by default. Days are those of `zone`, or else of this machine."""
    local = _zone(zone)
    month = month or f"{utc_now().astimezone(local):%Y-%m}"
    if not re.fullmatch(r"2[0-9]{3}-(0[1-9]|1[0-2])", month):
        raise AuditError(f"a month is written as 2027-01, not {month[:20]!r}")
    first = datetime.fromisoformat(f"{month}-01").replace(tzinfo=local)
    start, end = (moment.astimezone(local) for moment in (first, (first + timedelta(days=31)).replace(day=1)))
    period = Period(log, start, end, door)
    counts = period.counts(("granted", "denied", *ALARMS))
    entries, refusals = (_totals((c.reason, c.entries) for c in counts if c.type == t) for t in ("granted", "denied"))

    share = SAMPLE / max(sum(entries.get(reason, 0) for reason in BY_FACE), SAMPLE)
    grants = [entry.event for reason in BY_FACE for entry in period.sample("granted", reason, share)]
    tried = [event for event in grants if "attempt" in event.details]  # an erasure takes the details
    seconds = sorted(float(event.details["seconds"] or 0) for event in tried if "seconds" in event.details)
    spread = Counter(min(int(taken), LONGEST_SECONDS) for taken in seconds)
    days, hours = _by_time(counts, start, end, local)
    people = [person for person in log.gallery.people() if not person.suspended]
    return Report(
        month=month,
        zone=zone or str(start.tzname()),
        door=door,
        entries=entries,
        refusals=refusals,
        mismatch_causes=_mismatch_causes(period, refusals.get("unknown", 0)),
        alarms=_totals((count.type, count.entries) for count in counts if count.type in ALARMS),
        days=days,
        hours=hours,
        first_try=1 - sum(map(_needed_more, tried)) / len(tried) if tried else None,
        median_seconds=seconds[len(seconds) // 2] if seconds else None,
        slowest_tenth_seconds=seconds[len(seconds) * 9 // 10] if seconds else None,
        seconds=[spread[second] for second in range(LONGEST_SECONDS + 1)],
        sampled=len(tried) if share < 1 else None,
        simulated=any(event.details.get("simulated") for event in grants),
        absent=_absent(period, people, start, end, local),
        ending=_ending(people, local),
    )


def second_tries(log: AuditLog, days: int = 30, most: int = 20) -> list[SecondTries]:
    """Those who most often needed more than one attempt, among the latest 10,000 entries of these days."""
    recent = log.page(Filter(types=("granted",), start=utc_now() - timedelta(days=days)), limit=10_000)
    events = [entry.event for entry in recent if "attempt" in entry.event.details and entry.event.person_id]
    names = {str(event.person_id): str(event.name) for event in reversed(events)}
    entries = Counter(event.person_id for event in events)
    retried = Counter(str(event.person_id) for event in events if _needed_more(event))
    return [SecondTries(who, names[who], entries[who], count) for who, count in retried.most_common(most)]


def _needed_more(grant: Event) -> bool:
    return grant.details["attempt"] != 1 or "was_refused" in grant.details


def _zone(name: str | None) -> tzinfo | None:
    try:
        return ZoneInfo(name) if name else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise AuditError(f"{str(name)[:60]!r} is not a time zone such as Europe/Madrid or UTC") from None


def _totals(counts: Iterable[tuple[str, int]]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for name, count in counts:
        totals[name] += count
    return dict(totals.most_common())


def _by_time(counts: list[Count], start: datetime, end: datetime, local: tzinfo | None) -> tuple[list[Day], list[int]]:
    by_day: Counter[tuple[date, str]] = Counter()
    hours = [0] * 24
    for count in counts:
        moment = count.quarter.astimezone(local)
        by_day[moment.date(), count.type] += count.entries
        hours[moment.hour] += count.entries if count.type == "granted" else 0
    dates = [start.date() + timedelta(days=day) for day in range((end.date() - start.date()).days)]
    return [Day(day, by_day[day, "granted"], by_day[day, "denied"]) for day in dates], hours


def _mismatch_causes(period: Period, total: int) -> dict[str, int]:
    read = period.sample("denied", "unknown", SAMPLE / max(total, SAMPLE))
    causes = Counter(str(entry.event.details.get("cause", "not_recorded")) for entry in read)
    return {cause: round(count * total / len(read)) for cause, count in causes.most_common()}


def _absent(
    period: Period, people: list[Person], start: datetime, end: datetime, local: tzinfo | None
) -> list[Absentee]:
    expected = [
        person
        for person in people
        if max(person.enrolled_at, person.valid_from or start) < end and (person.valid_until or end) > start
    ]
    last = period.last_grants(person.id for person in expected)
    return [
        Absentee(person.id, person.name, last[person.id].astimezone(local).date() if person.id in last else None)
        for person in sorted(expected, key=lambda person: person.name)
        if person.id not in last or last[person.id] < start
    ]


def _ending(people: list[Person], local: tzinfo | None) -> list[Ending]:
    now = utc_now()
    endings = [
        Ending(person.id, person.name, what, (moment - timedelta(seconds=1)).astimezone(local).date())
        for person in people
        for what, moment in (("access", person.valid_until), ("consent", person.retain_until))
        if moment and now < moment <= now + SOON
    ]
    return sorted(endings, key=lambda ending: (ending.last_day, ending.name))
