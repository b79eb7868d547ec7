"""One HTML file that needs nothing else. All text is escaped here."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape

from matplotlib.figure import Figure

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2430; background: #fff; max-width: 64rem; margin: 2rem auto;
  padding: 0 1rem }
h1 { margin-bottom: .3rem } h2 { margin: 2.2rem 0 .4rem; padding-top: .8rem; border-top: 1px solid #d9dee6 }
p { max-width: 52rem } img { max-width: 100% } div { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #e8ebf0 }
th { vertical-align: bottom; font-weight: 600 } th:first-child, td:first-child, .words * { text-align: left }
td:first-child { white-space: nowrap } .marked { font-weight: 600; background: #eaf3fc }
"""


class Page:
    def __init__(self, title: str) -> None:
        self._title, self._parts = escape(title), list[str]()

    def section(self, heading: str, text: str) -> None:
        self._parts.append(f"<h2>{escape(heading)}</h2>")
        self.paragraph(text)

    def paragraph(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def table(
        self, headings: Sequence[str], rows: Iterable[Sequence[str]], *, marked: str = "", words: bool = False
    ) -> None:
        """The row that starts with `marked` stands out. Cells are set as numbers, unless they are `words`."""

        def line(cells: Sequence[str], tag: str) -> str:
            kind = ' class="marked"' if marked and cells[0] == marked else ""
            return f"<tr{kind}>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        lines = "\n".join([line(headings, "th"), *(line(row, "td") for row in rows)])
        self._parts.append(f'<div><table class="{"words" if words else "numbers"}">\n{lines}\n</table></div>')

    def plot(self, figure: Figure, description: str) -> None:
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=150)
        data, width = base64.b64encode(picture.getvalue()).decode(), round(figure.get_figwidth() * 100)
        self._parts.append(f'<img alt="{escape(description)}" width="{width}" src="data:image/png;base64,{data}">')

    def html(self) -> str:
        head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        head += f"<title>{self._title}</title><style>{_STYLE}</style>"
        body = "\n".join([f"<h1>{self._title}</h1>", *self._parts])
        return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'
