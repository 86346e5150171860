"""The rates between two rounds of answers, and the table of peers."""

from typing import Dict, Iterator, List, Tuple

from endpoints import Record

HEADINGS = ("PID", "RANK", "COMMAND", "ENDPOINT", "PEER", "STATE", "LINK", "MB/S", "FRAMES/S", "RECONNECTS",
            "DAMAGED", "INTERFACES")


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in text)


def peers_in(processes: List[Record]) -> Iterator[Tuple[Record, Record, Record]]:
    for process in processes:
        for endpoint in process["endpoints"]:
            for peer in endpoint["peers"]:
                yield process, endpoint, peer


def add_rates(processes: List[Record], earlier: List[Record], seconds: float) -> None:
    """Of several sessions with one address, the latest comes last, and the others have ended."""
    def by_name(round_of_answers: List[Record]) -> Dict[Tuple[int, int, str], Record]:
        return {(process["pid"], endpoint["number"], peer["address"]): peer
                for process, endpoint, peer in peers_in(round_of_answers)}

    for _, _, peer in peers_in(processes):
        peer["bytes_per_second"] = peer["frames_per_second"] = 0.0
    before = by_name(earlier)
    for name, peer in by_name(processes).items():
        for count in ("bytes", "frames"):
            peer[count + "_per_second"] = max(peer[count] - before.get(name, peer)[count], 0) / seconds


def is_troubled(peer: Record) -> bool:
    return bool(peer["reconnects"] or peer["damaged"] or peer["state"] in ("resuming", "dead")
                or any(path["use"] == "down" for path in peer["paths"]))


def row_of(process: Record, endpoint: Record, peer: Record) -> Tuple[str, ...]:
    paths = peer["paths"]
    names = [path["name"] + (" (down)" if path["use"] == "down" else "") for path in paths if path["name"]]
    cells = (process["pid"], "-" if process["rank"] is None else process["rank"], process["command"],
             endpoint["number"], peer["address"], peer["state"],
             next((path["link"] for path in paths if path["use"] == "stream"), "-"),
             f"{peer['bytes_per_second'] / 1e6:.1f}", f"{peer['frames_per_second']:.0f}",
             peer["reconnects"], peer["damaged"], ", ".join(names) or "-")
    return tuple(printable(str(cell)) for cell in cells)


def notes_on(process: Record) -> Iterator[str]:
    if process["problem"]:
        yield process["problem"]
    for endpoint in process["endpoints"]:
        subject = f"endpoint {endpoint['number']} at {endpoint['address']}"
        if not endpoint["peers"]:
            yield f"{subject} has no peer"
        for each in endpoint["interfaces"]:
            if each["outages"] or each["damaged"]:
                name = each["name"] or each["link"]
                yield f"{subject}: {name}: outages={each['outages']} damaged={each['damaged']}"
        for wait in endpoint["waits"]:
            yield f"{subject} waits: {wait}"


def lines_of(processes: List[Record]) -> List[str]:
    """A screen may not hold them all, so trouble comes first, and then the busiest peers."""
    if not processes:
        return ["No process in this network namespace has an endpoint of Tether with a progress thread."]
    peers = sorted(peers_in(processes),
                   key=lambda each: (not is_troubled(each[2]), -each[2]["bytes_per_second"]))
    rows = [HEADINGS] + [row_of(*each) for each in peers]
    widths = [max(map(len, column)) for column in zip(*rows)]
    notes = [printable(f"{process['command']} ({process['pid']}): {note}")
             for process in processes for note in notes_on(process)]
    table = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]
    return notes + [""] * bool(notes and peers) + table * bool(peers)
