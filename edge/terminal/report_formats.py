"""A report as CSV, and as one page that needs no other file and prints on A4 or Letter."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from html import escape

from edge.spreadsheet import csv_lines
from edge.terminal.report import LONGEST_SECONDS, SOON, Report

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 52rem; margin: 2rem auto;
  padding: 0 1rem; print-color-adjust: exact }
h1 { margin-bottom: 0 } h2 { font-size: 1.1rem; margin: 1.6rem 0 .4rem; break-after: avoid }
p, dt, th { color: #4a5566 } svg, tr { break-inside: avoid } svg { width: 100%; max-height: 14rem }
dl, .pair { display: grid; gap: 0 2rem; grid-template-columns: repeat(auto-fit, minmax(9rem, 1fr)) }
.pair { grid-template-columns: repeat(auto-fit, minmax(18rem, 1fr)) }
dl div { border-top: 2px solid #2563a8; padding: .4rem 0 } dd { margin: 0; font-size: 1.7rem; font-weight: 600 }
table { width: 100%; border-collapse: collapse } th { font-weight: 500; text-align: left }
td, th { border-bottom: 1px solid #d9dee5; padding: .2rem .6rem .2rem 0; overflow-wrap: anywhere }
td:last-child, th:last-child { text-align: right; padding-right: 0; white-space: nowrap }
@media print { body { margin: 0; font-size: 10pt } }
"""
_BLUE, _ORANGE = "#2563a8", "#c2570c"
_WAYS_IN = {"match": "face", "remote": "remote unlock", "card": "card alone"}


def as_csv(report: Report) -> Iterator[str]:
    """One long table, which a spreadsheet can filter or pivot by its first column."""
    summary = ("month", "zone", "door", "first_try", "median_seconds", "slowest_tenth_seconds", "sampled", "simulated")
    rows: list[Sequence[object]] = [("summary", name, "", getattr(report, name)) for name in summary]
    for section in ("entries", "refusals", "mismatch_causes", "alarms"):
        rows += [(section, name, "", count) for name, count in getattr(report, section).items()]
    rows += [("entries_by_day", day.date, "", day.entries) for day in report.days]
    rows += [("refusals_by_day", day.date, "", day.refusals) for day in report.days]
    rows += [("entries_by_hour", hour, "", count) for hour, count in enumerate(report.hours)]
    rows += [("entries_by_seconds", second, "", count) for second, count in enumerate(report.seconds)]
    rows += [("absent_since", person.id, person.name, person.last_entry) for person in report.absent]
    rows += [(f"{end.what}_ends", end.id, end.name, end.last_day) for end in report.ending]
    return csv_lines(("section", "item", "name", "value"), rows)


def as_html(report: Report) -> str:
    title = f"Door report for {date.fromisoformat(report.month + '-01'):%B %Y}"
    notes = [f"Door: {report.door}." if report.door else "All doors.", f"Times are in {report.zone}."]
    if report.sampled:
        notes.append(f"First tries, times and causes are estimated from a sample of {report.sampled:,} entries.")
    if report.simulated:
        notes.append("Entries from a simulated door are included.")
    figures = {
        "Entries": f"{sum(report.entries.values()):,}",
        "Refusals": f"{sum(report.refusals.values()):,}",
        "Admitted at the first try": "none" if report.first_try is None else f"{report.first_try:.0%}",
        "Median time at the door": "none" if report.median_seconds is None else f"{report.median_seconds:.1f} s",
    }
    days = [str(day.date.day) for day in report.days]
    seconds = [*map(str, range(LONGEST_SECONDS)), f"{LONGEST_SECONDS}+"]
    ways_in = {_WAYS_IN.get(reason, reason): count for reason, count in report.entries.items()}
    absent = [(person.name, person.last_entry or "none in the log") for person in report.absent]
    ending = [(end.name, end.what, end.last_day) for end in report.ending]
    body = [
        f"<h1>{title}</h1><p>{escape(' '.join(notes))}</p>",
        f"<dl>{''.join(f'<div><dt>{name}</dt><dd>{value}</dd></div>' for name, value in figures.items())}</dl>",
        _pair(
            _plot("Entries by day", days, [day.entries for day in report.days], _BLUE),
            _plot("Refusals by day", days, [day.refusals for day in report.days], _ORANGE),
            _plot("Entries by hour of the day", [*map(str, range(24))], report.hours, _BLUE),
            _plot("Entries by seconds at the door", seconds, report.seconds, _BLUE),
            _counts("Refusals by reason", report.refusals),
            _counts("What hindered the faces refused as unknown", report.mismatch_causes),
            _counts("Ways in", ways_in),
            _counts("Alarms and faults", report.alarms),
        ),
        _table(f"Ending in the next {SOON.days} days", ("Name", "What ends", "Last day"), ending),
        _table("Did not come", ("Name", "Last entry"), absent),
    ]
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
    return f'<!doctype html>\n<html lang="en">{head}<style>{STYLE}</style><main>{"".join(body)}</main></html>\n'


def _pair(*sections: str) -> str:
    return f'<div class="pair">{"".join(sections)}</div>'


def _counts(title: str, counts: Mapping[str, int]) -> str:
    rows = [(name.replace("_", " ").capitalize(), f"{count:,}") for name, count in counts.items()]
    return _table(title, ("Kind", "Count"), rows)


def _table(title: str, headings: Sequence[str], rows: Sequence[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    table = f"<table><thead>{line('th', headings)}</thead>{''.join(line('td', row) for row in rows)}</table>"
    return f"<section><h2>{title}</h2>{table if rows else '<p>None.</p>'}</section>"


def _plot(title: str, labels: Sequence[str], values: Sequence[int], colour: str) -> str:
    """Bars, over a scale that ends on a round number."""
    unit = 10 ** max(len(str(max(values))) - 1, 0)
    top = max(2 * math.ceil(max(values) / unit / 2) * unit, 2)
    left, step, floor = 50, 345 / len(values), 130
    marks = []
    for level in (0, top // 2, top):
        y = floor - 120 * level / top
        marks.append(f'<path d="M{left} {y}H395" stroke="#d9dee5"/><text x="44" y="{y + 4}" text-anchor="end">')
        marks.append(f"{level:,}</text>")
    for index, (label, value) in enumerate(zip(labels, values, strict=True)):
        x, height = left + index * step, 120 * value / top
        marks.append(f'<rect x="{x + 1:.1f}" y="{floor - height:.1f}" width="{step - 2:.1f}" height="{height:.1f}" ')
        marks.append(f'fill="{colour}"><title>{label}: {value:,}</title></rect>')
        if index % math.ceil(len(values) / 12) == 0:
            marks.append(f'<text x="{x + step / 2:.1f}" y="146" text-anchor="middle">{label}</text>')
    opening = f'<svg viewBox="0 0 400 150" role="img" aria-label="{title}" font-size="11" fill="#4a5566">'
    return f"<section><h2>{title}</h2>{opening}{''.join(marks)}</svg></section>"
