"""Shows the endpoints of Tether that are running on this host, with their peers."""

import argparse
import json
import pkgutil
import re
import shutil
import signal
import sys
import time
from typing import Iterable

import endpoints
import prometheus
import table

CLEAR_SCREEN = "\033[H\033[J"
SECONDS_IN = {"": 1, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600}


def seconds_in(text: str) -> float:
    number = re.fullmatch(r"([0-9]*\.?[0-9]+) *([a-z]*)", text.strip().lower())
    seconds = float(number[1]) * SECONDS_IN[number[2]] if number and number[2] in SECONDS_IN else 0
    if not 0.01 <= seconds <= 86400:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time from 10 ms to 24 h, such as 2 or 100ms")
    return seconds


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tether-stat", description=__doc__)
    parser.add_argument("pids", metavar="PID", type=int, nargs="*", help="only these processes")
    parser.add_argument("--waits", action="store_true", help="also list what is unfinished")
    parser.add_argument("--interval", metavar="TIME", type=seconds_in, default=1.0,
                        help="the time that rates are taken over (default: 1 s)")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--once", action="store_true", help="print the whole table once, even on a terminal")
    output.add_argument("--json", action="store_true", help="print it all as JSON, once")
    output.add_argument("--prometheus", action="store_true", help="print metrics for node_exporter, once")
    version = (pkgutil.get_data("endpoints", "version") or b"").decode().strip()
    parser.add_argument("--version", action="version", version="tether-stat " + version)
    return parser.parse_args()


def write(lines: Iterable[str], before: str = "") -> None:
    sys.stdout.buffer.write((before + "".join(line + "\n" for line in lines)).encode())
    sys.stdout.flush()


def main() -> int:
    options = read_options()
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    asked_at = time.monotonic()
    processes = endpoints.ask_all(options.pids, options.waits)
    while not options.prometheus:
        time.sleep(options.interval)
        earlier, earlier_at, asked_at = processes, asked_at, time.monotonic()
        processes = endpoints.ask_all(options.pids, options.waits)
        table.add_rates(processes, earlier, asked_at - earlier_at)
        if options.json or options.once or not sys.stdout.isatty():
            break
        screen = shutil.get_terminal_size()
        write((line[:screen.columns] for line in table.lines_of(processes)[:screen.lines - 1]), CLEAR_SCREEN)
    write(prometheus.lines_of(processes) if options.prometheus
          else [json.dumps({"processes": processes}, indent=2)] if options.json
          else table.lines_of(processes))
    answered = {process["pid"] for process in processes if not process["problem"]}
    for pid in sorted(set(options.pids) - answered):
        print(f"tether-stat: process {pid} gave no answer", file=sys.stderr)
    return 0 if answered.issuperset(options.pids) else 1


if __name__ == "__main__":
    sys.exit(main())
