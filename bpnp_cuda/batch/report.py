"""One self-contained HTML page about a job. It has no script but the sliders' line, and fetches nothing."""

import base64
import hashlib
import html
import os
import statistics
from array import array
from collections.abc import Iterable, Sequence

import bpnp_cuda
from bpnp_cuda.batch.record import Row
from bpnp_cuda.batch.summary import Summary, counted, printable

NAME = "bpnp-report.html"
SAMPLES = 6
_MOST_ROWS = 1000
_SCRIPT = "addEventListener('input', e => e.target.parentNode.style.setProperty('--split', e.target.value + '%'))"
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 1160px; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0 } h2 { margin: 2rem 0 .5rem } p { margin: .3rem 0 }
table { border-collapse: collapse } th { text-align: left }
th, td { padding: .2rem 1.5rem .2rem 0; border-bottom: 1px solid #8884; vertical-align: top }
td, figcaption { overflow-wrap: anywhere }
.numbers :is(td, th) + * { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
#failures h2 { color: #d33 } .note, figcaption span { opacity: .7 }
.samples { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(460px, 100%), 1fr)); gap: 1.5rem }
figure { margin: 0; max-width: 560px }
.pair { --split: 50%; position: relative; line-height: 0 }
.pair img { width: 100%; max-height: 560px; object-fit: cover; image-rendering: pixelated }
.pair .before, .pair input { position: absolute; inset: 0 }
.pair .before { clip-path: inset(0 calc(100% - var(--split)) 0 0) }
.pair::after { content: ''; position: absolute; inset: 0 auto 0 var(--split); border-left: 2px solid #fff;
  box-shadow: 0 0 2px #000; pointer-events: none }
.pair input { width: 100%; height: 100%; margin: 0; opacity: 0; cursor: ew-resize }
.pair:has(:focus-visible) { outline: 2px solid Highlight }
"""


def _text(value: object) -> str:
    return html.escape(printable(os.fsdecode(value) if isinstance(value, bytes) else str(value)))


def _table(heads: Sequence[str], rows: Sequence[Sequence[object]], count: int, kind: str = "numbers") -> str:
    lines = ["<tr>" + "".join(f"<th>{head}" for head in heads)]
    lines += ["<tr>" + "".join(f"<td>{_text(cell)}" for cell in row) for row in rows]
    more = f'<p class="note">And {count - len(rows):,} more.</p>' if count > len(rows) else ""
    return f'<table class="{kind}">' + "\n".join(lines) + f"</table>{more}"


def _figure(row: Row) -> str:
    before, after = (base64.b64encode(png or b"").decode() for png in (row.before, row.after))
    return f"""<figure><div class="pair"><img alt="After" src="data:image/png;base64,{after}">
<img class="before" alt="Before" src="data:image/png;base64,{before}">
<input type="range" step="0.1" aria-label="How much of the picture before is shown"></div>
<figcaption>{_text(row.name)} <span>noise {row.noise:.3g}</span></figcaption></figure>"""


def render(summary: Summary, settings: str, rows: Iterable[Row]) -> str:
    """`rows` are the job's finished files, from this run and earlier ones."""
    listed: list[Sequence[object]] = []
    figures: list[str] = []
    pixels = 0
    noises, seconds = array("f"), array("f")
    for row in rows:
        pixels += row.pixels
        noises.append(row.noise)
        seconds.append(row.seconds)
        if len(listed) < _MOST_ROWS:
            listed.append((row.name, f"{row.pixels:,}", f"{row.noise:.3g}", f"{row.clipped:,}", f"{row.seconds:.3f}"))
        if row.before and len(figures) < SAMPLES:
            figures.append(_figure(row))
    sections = []
    if failures := summary.failures:
        table = _table(("File", "Why"), failures[:_MOST_ROWS], len(failures), "words")
        sections.append(f'<section id="failures"><h2>{counted(len(failures), "failure")}</h2>{table}</section>')
    if figures:
        sections.append(
            '<h2>Before and after</h2><p class="note">The middle of each picture: before on the left, after on the '
            f'right. Drag across it.</p><div class="samples">{"".join(figures)}</div>'
        )
    if listed:
        spreads = [
            (label, *(f"{pick(values):.3g}" for pick in (min, statistics.median, max)))
            for label, values in (("Noise, in each picture's units", noises), ("Seconds of solving", seconds))
        ]
        sections += [
            f"<h2>{counted(len(noises), 'finished file')}</h2>",
            f"<p>{pixels / 1e6:,.2f} megapixels in {sum(seconds):,.1f} s of solving.</p>",
            _table(("", "Least", "Median", "Most"), spreads, 0) + "<br>",
            _table(("File", "Pixels", "Noise", "Clipped pixels", "Seconds"), listed, len(noises)),
        ]
    script_hash = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'"
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>Deblurring report</title><style>{_STYLE}</style><script>{_SCRIPT}</script>
<h1>Deblurring report</h1>
<p class="note">bpnp_cuda {bpnp_cuda.__version__}; {_text(settings)}</p>
<p>Last run: {_text(summary)}</p>
{"".join(sections)}
</html>
"""
