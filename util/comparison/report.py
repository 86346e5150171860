"""Writes the results as a table, as a summary and as CSV."""

import collections
import csv
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median

from host import Absent
from results import Result

Record = Sequence[object]

LINE = "{:<28} {:>9}  {:<11} {:>9} {:>6} {:>11} {:>7} {}"
HEADING = LINE.format("row", "Tether", "peer", "its", "ratio", "spread", "target", "verdict")


def figure(value: float | None) -> str:
    """Three significant digits, with no exponent."""
    if value is None:
        return "-"
    decimals = sum(value < bound for bound in (100, 10, 1, 0.1))
    return f"{value:.{decimals}f}"


def table_lines(result: Result) -> Iterator[str]:
    row = result.row
    for comparison in result.comparisons():
        ratios, target = comparison.ratios, comparison.target
        yield LINE.format(
            row.name,
            figure(result.typical(row.tether)),
            comparison.peer.name,
            figure(result.typical(comparison.peer)),
            f"{median(ratios):.2f}" if ratios else "-",
            f"{min(ratios):.2f}-{max(ratios):.2f}" if len(ratios) > 1 else "-",
            "-" if target is None else f"{target:.2f}",
            comparison.verdict,
        ).rstrip()


def verdicts(results: Sequence[Result]) -> collections.Counter[str]:
    return collections.Counter(each.verdict for result in results for each in result.comparisons())


def summary_lines(results: Sequence[Result]) -> Iterator[str]:
    counts = verdicts(results)
    yield f"Targets: {counts['holds']} hold, {counts['MISSED']} missed. Peers skipped: {counts['skipped']}."
    missed = [result.row.name for result in results if verdicts([result])["MISSED"]]
    if missed:
        yield from textwrap.wrap(
            "Missed: " + " ".join(missed), 110, subsequent_indent="  ", break_on_hyphens=False
        )
    absences = set()
    for result in results:
        for probe, trouble in result.troubles.items():
            if isinstance(trouble, Absent):
                absences.add(f"Skipped: {trouble}")
            else:
                yield f"FAILED: {result.row.name}, {probe.name}: {trouble}"
    yield from sorted(absences)


def write_csv(path: Path, heading: str, records: Iterable[Record]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([heading.split(), *map(rounded, records)])


def rounded(record: Record) -> Record:
    return [f"{value:.6g}" if isinstance(value, float) else value for value in record]


def write_table(path: Path, results: Sequence[Result]) -> None:
    def records(result: Result) -> Iterator[Record]:
        row = result.row
        for each in result.comparisons():
            spread = (median(each.ratios), min(each.ratios), max(each.ratios)) if each.ratios else (None,) * 3
            yield (
                *(row.name, row.size, row.unit, result.typical(row.tether)),
                *(each.peer.name, result.typical(each.peer), *spread),
                *(each.target, each.verdict),
            )

    heading = "row bytes unit tether peer peer_figure ratio lowest highest target verdict"
    write_csv(path, heading, (record for result in results for record in records(result)))


def write_runs(path: Path, results: Sequence[Result]) -> None:
    records = (
        (result.row.name, result.row.size, probe.name, turn, result.row.unit, value)
        for result in results
        for probe, values in result.figures.items()
        for turn, value in enumerate(values, 1)
    )
    write_csv(path, "row bytes measured turn unit figure", records)
