"""Draws the drain's figures as an SVG whose colours read on a light page and on a dark one."""

from html import escape

from tests.bench.draining import MEMORY, RATE, US
from tests.bench.processes import Failed
from tests.bench.report import ROOT, figure

PICTURE = ROOT / "docs/images/speed.svg"
_WIDTH, _LABELS, _LONGEST_BAR, _ROW = 720, 160, 480, 28
# Its own background keeps it readable where the page's theme differs from the system's.
_STYLE = """
text { font: 14px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600 } .note { font-size: 12px; fill: #59636e }
.page { fill: #ffffff } .ours { fill: #0969da } .peer { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 } .page { fill: #0d1117 } .ours { fill: #4493f8 } .peer { fill: #656c76 }
}
"""


def draw(results):
    runs = [results[name] for name in ("drain", "drain_large") if name in results]
    if not runs:
        raise Failed("there are no figures to draw yet: run `make bench` first")
    tables = [run["tables"][0] for run in runs]
    panels = [(f"{table['title']}: messages a second (more is better)", table["rows"], RATE) for table in tables]
    panels.append((f"{tables[-1]['title']}: peak memory in MB (less is better)", tables[-1]["rows"], MEMORY))

    shapes, described, y = [], [], 0
    for title, rows, column in panels:
        y += 32
        shapes.append(f'<text class="title" x="16" y="{y}">{escape(title)}</text>')
        longest = max(row[column] for row in rows)
        for row in rows:
            y += _ROW
            shapes += _bar(row["Sender"], row[column], row[column] / longest * _LONGEST_BAR, y)
        described.append(f"{title}: " + ", ".join(f"{row['Sender']} {figure(row[column])}" for row in rows))
        y += 8
    note = f"{runs[-1]['machine']}; a stand-in provider that answers at once"
    shapes.append(f'<text class="note" x="16" y="{y + 24}">{escape(note)}</text>')
    size = f'width="{_WIDTH}" height="{y + 40}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_WIDTH} {y + 40}" role="img">',
        f"<title>sendledger beside its peers</title><desc>{escape('. '.join(described))}</desc>",
        f'<style>{_STYLE}</style><rect class="page" {size} rx="6"/>',
        *shapes,
        "</svg>\n",
    ]
    PICTURE.parent.mkdir(parents=True, exist_ok=True)
    PICTURE.write_text("\n".join(lines))
    return PICTURE.relative_to(ROOT)


def _bar(name, value, length, y):
    kind = "ours" if name == US else "peer"
    return [
        f'<text x="{_LABELS - 10}" y="{y}" text-anchor="end">{escape(name)}</text>',
        f'<rect class="{kind}" x="{_LABELS}" y="{y - 15}" width="{length:.1f}" height="20" rx="2"/>',
        f'<text x="{_LABELS + length + 8:.1f}" y="{y}">{figure(value)}</text>',
    ]
