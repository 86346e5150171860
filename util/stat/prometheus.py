"""The answers in Prometheus' text format.

A large job has millions of pairs of peers, so only those in trouble get series of their own.
"""

from collections import Counter
from typing import Dict, Iterator, List, Tuple

from endpoints import TRAFFIC, Record
from table import is_troubled

METRICS = {
    "process_answers": "Whether the process gave a whole answer.",
    "peers": "Peers in this state.",
    "frames_total": "Frames in both directions.",
    "bytes_total": "Bytes of messages and remote accesses in both directions.",
    "reconnects_total": "Links that took the place of a lost one.",
    "damaged_total": "Frames and pieces that failed their CRC.",
    "interface_outages_total": "Links and rails that were lost on this interface.",
    "interface_damaged_total": "Frames and pieces that came damaged on this interface.",
    "interface_sent_bytes_total": "Bytes of striped transfers that left by this interface.",
    "interface_received_bytes_total": "Bytes of striped transfers that came by this interface.",
    "peer_path_down": "Whether this interface has failed to reach this peer, and carried nothing since.",
    "peer_reconnects_total": "Links to this peer that took the place of a lost one.",
    "peer_damaged_total": "Frames and pieces from this peer that failed their CRC.",
}

Sample = Tuple[str, Record, int]


def samples_of_endpoint(endpoint: Record) -> Iterator[Sample]:
    for total in endpoint["totals"]:
        for count in TRAFFIC:
            yield count + "_total", {"link": total["link"]}, total[count]
    for each in endpoint["interfaces"]:
        labels = {"link": each["link"], "interface": each["name"]}
        for count, unit in (("outages", ""), ("damaged", ""), ("sent", "_bytes"), ("received", "_bytes")):
            yield f"interface_{count}{unit}_total", labels, each[count]
    for peer in endpoint["peers"]:
        yield "peers", {"state": peer["state"]}, 1
        if not is_troubled(peer):
            continue
        for count in ("reconnects", "damaged"):
            yield f"peer_{count}_total", {"peer": peer["address"]}, peer[count]
        for path in peer["paths"]:
            labels = {"peer": peer["address"], "link": path["link"], "interface": path["name"]}
            yield "peer_path_down", labels, int(path["use"] == "down")


def samples_of(process: Record) -> Iterator[Sample]:
    own = {key: process[key] for key in ("pid", "command", "rank") if process[key] is not None}
    yield "process_answers", own, int(not process["problem"])
    for endpoint in process["endpoints"]:
        for name, labels, value in samples_of_endpoint(endpoint):
            yield name, dict(own, endpoint=endpoint["number"], **labels), value


def quoted(value: object) -> str:
    return '"' + str(value).replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") + '"'


def lines_of(processes: List[Record]) -> Iterator[str]:
    """Samples with the same labels are added up, since a series may appear only once."""
    series: Dict[str, "Counter[str]"] = {name: Counter() for name in METRICS}
    for process in processes:
        for name, labels, value in samples_of(process):
            series[name][",".join(f"{key}={quoted(label)}" for key, label in labels.items())] += value
    for name, values in series.items():
        if values:
            yield f"# HELP tether_{name} {METRICS[name]}"
            yield f"# TYPE tether_{name} {'counter' if name.endswith('_total') else 'gauge'}"
            yield from (f"tether_{name}{{{text}}} {value}" for text, value in values.items())
