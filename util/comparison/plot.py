"""Has gnuplot draw latency and bandwidth by size, on one host and over TCP."""

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path

from host import run
from results import Result

Series = dict[str, list[tuple[int, float]]]

PREAMBLE = """
set terminal svg size 1000,{height} dynamic font "sans-serif,13" background "white" noenhanced
set output "plot.svg"
set multiplot layout {lines},2
set logscale x 2
set logscale y
set xtics ("1 B" 1, "16 B" 16, "256 B" 256, "4 KiB" 4096, "64 KiB" 65536, "1 MiB" 1048576)
set xrange [0.7:6e6]
set xlabel "Message size"
set grid linecolor "#dddddd" linetype 1
set border 3
set tics nomirror
set key top left Left reverse
"""
PLACES = {"shm": "One host", "tcp": "TCP on loopback"}
AXES = {"latency": ("latency", "Microseconds, one way"), "stream": ("bandwidth", "MB/s")}
# The colours stay apart for colour-blind readers, and the points and dashes for those who print.
STYLES = {
    "Tether": 'with linespoints linewidth 2 pointtype 7 pointsize 0.5 linecolor "#0072b2"',
    "bare": 'with lines linewidth 1.5 dashtype 2 linecolor "#666666"',
}
PEER_STYLE = 'with linespoints linewidth 2 pointtype 5 pointsize 0.5 linecolor "#d55e00"'


def curves(results: Sequence[Result]) -> dict[tuple[str, str], Series]:
    """From each panel's link and test to its named lists of points."""
    panels: dict[tuple[str, str], Series] = collections.defaultdict(lambda: collections.defaultdict(list))
    for result in results:
        row = result.row
        if row.curve is None:
            continue
        named = {"Tether": row.tether, **{peer.name: peer for peer in row.targets}}
        for name, probe in named.items():
            if time := result.typical(probe):
                panels[row.curve][name].append(
                    (row.size, time if row.curve[1] == "latency" else row.size / time)
                )
    return panels


def panel_script(link: str, test: str, series: Series) -> Iterator[str]:
    quantity, axis = AXES[test]
    yield f'set title "{PLACES[link]}: {quantity}"'
    yield f'set ylabel "{axis}"'
    yield "plot " + ", ".join(f'"-" title "{name}" {STYLES.get(name, PEER_STYLE)}' for name in series)
    for points in series.values():
        yield from (f"{size} {value}" for size, value in points)
        yield "e"


def write_plot(path: Path, results: Sequence[Result], scratch: Path) -> bool:
    """Returns False if no row of the sweep was measured."""
    panels = curves(results)
    if not panels:
        return False
    lines = (len(panels) + 1) // 2
    script = [PREAMBLE.format(height=380 * lines, lines=lines)]
    for (link, test), series in panels.items():
        script += panel_script(link, test, series)
    (scratch / "plot.gnuplot").write_text("\n".join([*script, "unset multiplot\n"]))
    run(["gnuplot", "plot.gnuplot"], folder=scratch)
    path.write_bytes((scratch / "plot.svg").read_bytes())
    return True
