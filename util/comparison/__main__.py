"""Compares Tether with the peers that are installed, and with the machine's limits."""

import argparse
import fnmatch
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

import report
from host import Absent, Failed, Host
from plot import write_plot
from probes import find, run_bench
from results import Result
from rows import ROWS, Row

FAILED, MISSED = 1, 3


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="util/compare",
        description=__doc__,
        epilog="tether-performance(7) has the method. Example: util/compare shm/latency 'sweep/*/stream'",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="names, their first parts, or patterns (default: all)")
    add("--list", action="store_true", help="print the names of the rows, and measure nothing")
    add("--build", type=Path, metavar="FOLDER", help="measure this build as it is (default: build in build/)")
    add(
        "--output",
        type=Path,
        metavar="FOLDER",
        help="for the CSV and the plot (default: comparison/ in the build)",
    )
    add("--runs", type=int, default=7, metavar="N", help="turns behind each median (default: 7)")
    add(
        "--time",
        type=float,
        default=0.02,
        metavar="SECONDS",
        help="length of a run's timed part (default: 0.02)",
    )
    add(
        "--cpus",
        type=lambda text: tuple(text.split(",")),
        default=(),
        metavar="A,B",
        help="the two CPUs to run on (default: the first two cores)",
    )
    options = parser.parse_args()

    if options.runs < 1 or not 0.001 <= options.time <= 1:
        parser.error("--runs must be at least 1, and --time from 0.001 to 1")
    for pattern in options.rows:
        if not any(matches(row, pattern) for row in ROWS):
            parser.error(f"no row is called '{pattern}' (see --list)")
    options.rows = [row for row in ROWS if any(matches(row, pattern) for pattern in options.rows or ["*"])]
    options.build = options.build.resolve()
    options.output = options.output or options.build / "comparison"
    return options


def matches(row: Row, pattern: str) -> bool:
    return fnmatch.fnmatchcase(row.name + "/", pattern.rstrip("/") + "/*")


def survey(options: argparse.Namespace, scratch: Path) -> tuple[Host, str]:
    """Lets tether-bench choose or check the CPUs. Returns the host, and a line that describes it."""
    for name in ("util/tether-bench", "libtether-fi.so"):
        if not (options.build / name).exists():
            raise Absent(f"there is no {name} in {options.build}")
    heading = run_bench(Host(options.build, scratch, options.cpus), ["getinfo", "--time", "1ms"])
    version, *cpus = find(r"libfabric (\S+), CPUs (\d+) and (\d+)", heading).groups()
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    text = f"{model[1] if model else 'unnamed CPU'}, CPUs {' and '.join(cpus)}, libfabric {version}"
    return Host(options.build, scratch, cpus=tuple(cpus)), text


def show_progress(text: str) -> None:
    """Where there is no terminal to write over, the table's growth is the progress."""
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def measure(row: Row, place: str, host: Host, options: argparse.Namespace) -> Result:
    result = Result(row)
    result.measure(
        host, options.runs, options.time, lambda turn: show_progress(f"{place} {row.name}, turn {turn + 1}")
    )
    show_progress("")
    print(*report.table_lines(result), sep="\n", flush=True)
    return result


def write_files(folder: Path, results: list[Result], scratch: Path) -> None:
    report.write_table(folder / "table.csv", results)
    report.write_runs(folder / "runs.csv", results)
    names = "table.csv and runs.csv"
    try:
        if write_plot(folder / "sizes.svg", results, scratch):
            names = "table.csv, runs.csv and sizes.svg"
    except Absent as absence:
        print(f"Skipped the plot: {absence} (Debian: gnuplot-nox)")
    print(f"Wrote {names} in {folder}")


def compare(options: argparse.Namespace, scratch: Path) -> int:
    start = time.monotonic()
    host, description = survey(options, scratch)
    options.output.mkdir(parents=True, exist_ok=True)
    print(f"# {description}, median of {options.runs} interleaved x {options.time:g} s, payload checked")
    print("# Microseconds or instructions per message. Bare is the machine's limit.")
    print(report.HEADING, flush=True)
    count = len(options.rows)
    results = [
        measure(row, f"[{number}/{count}]", host, options) for number, row in enumerate(options.rows, 1)
    ]

    print(f"\nMeasured in {time.monotonic() - start:.0f} s.", *report.summary_lines(results), sep="\n")
    write_files(options.output, results, scratch)
    if any(isinstance(trouble, Failed) for result in results for trouble in result.troubles.values()):
        return FAILED
    return MISSED if report.verdicts(results)["MISSED"] else 0


def main() -> int:
    # Unwinding ends the programs that are running, and removes the scratch folder.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda caught, _frame: sys.exit(128 + caught))
    options = parse_options()
    if options.list:
        print(*(row.name for row in options.rows), sep="\n")
        return 0
    try:
        with tempfile.TemporaryDirectory(prefix="compare-") as scratch:
            return compare(options, Path(scratch))
    except (Absent, Failed, OSError) as error:
        print(f"compare: {error}", file=sys.stderr)
        return FAILED


if __name__ == "__main__":
    sys.exit(main())
