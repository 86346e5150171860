"""Finds the processes that have Tether's progress thread, asks each, and reads its answer.

Any user can listen under such a name, so an answer is not trusted. tether-stat(1) has the protocol.
"""

import re
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence

Record = Dict[str, Any]

PATIENCE = 2.0  # seconds
LONGEST_ANSWER = 64 << 20
TRAFFIC = ("frames", "bytes", "reconnects", "damaged")
# The fields that each kind of line must have: those that are numbers, and those that are words.
FIELDS = {
    "tether-stat": (("version",), ()),
    "endpoint": (("number",), ("address",)),
    "total": (TRAFFIC, ("link",)),
    "interface": (("outages", "damaged", "sent", "received"), ("link", "name")),
    "peer": (TRAFFIC, ("address", "state")),
    "path": ((), ("use", "link", "name")),
    "wait": ((), ("name",)),
}


def listeners() -> List[bytes]:
    sockets = Path("/proc/net/unix").read_bytes()
    return sorted(set(re.findall(rb" @(tether-stat:[0-9]+)$", sockets, re.MULTILINE)))


def fields_of(kind: str, line: str) -> Record:
    words, has_name, name = line.partition(" name=")
    given = dict(word.split("=", 1) for word in words.split()[1:])
    if has_name:
        given["name"] = name
    numbers, texts = FIELDS[kind]
    record: Record = {key: given[key] for key in texts}
    for key in numbers + tuple(key for key in ("rank", "index") if key in given):
        if not re.fullmatch("[0-9]{1,20}", given[key]):
            raise ValueError(key)
        record[key] = int(given[key])
    return record


def read_answer(lines: Sequence[str], process: Record) -> None:
    """Lines and fields that a later release has added are passed over."""
    header = fields_of("tether-stat", lines[0])
    if header["version"] != 1:
        process["problem"] = f"it speaks version {header['version']}; use the tether-stat of its release"
        return
    process["rank"] = header.get("rank")
    endpoints: List[Record] = []
    for line in lines[1:]:
        kind = line.partition(" ")[0]
        if kind == "busy":
            process["problem"] = "a thread stays inside Tether, so some endpoints are not shown"
        if kind not in FIELDS or kind == "tether-stat":
            continue
        record = fields_of(kind, line)
        if kind == "endpoint":
            endpoints.append(dict(record, totals=[], interfaces=[], peers=[], waits=[]))
        elif kind == "path":
            endpoints[-1]["peers"][-1]["paths"].append(record)
        elif kind == "wait":
            endpoints[-1]["waits"].append(record["name"])
        else:
            endpoints[-1][kind + "s"].append(dict(record, paths=[]) if kind == "peer" else record)
    process["endpoints"] = endpoints


def receive_all(call: socket.socket) -> bytes:
    deadline = time.monotonic() + PATIENCE
    answer = bytearray()
    while len(answer) <= LONGEST_ANSWER:
        call.settimeout(max(deadline - time.monotonic(), 1e-3))
        piece = call.recv(1 << 20)
        if not piece:
            return bytes(answer)
        answer += piece
        if time.monotonic() > deadline + PATIENCE:
            raise socket.timeout
    raise ValueError("too long")


def silent_process(pid: int, uid: Optional[int], problem: Optional[str]) -> Record:
    try:
        command = Path(f"/proc/{pid}/comm").read_bytes()[:-1].decode(errors="replace")
    except OSError:  # It has gone, or is hidden from this user.
        command = "?"
    return dict(pid=pid, uid=uid, command=command, rank=None, problem=problem, endpoints=[])


def ask(name: bytes, pids: Sequence[int], with_waits: bool) -> Optional[Record]:
    """None for a process that has gone, or is not among `pids`."""
    with socket.socket(socket.AF_UNIX) as call:
        call.settimeout(PATIENCE)
        try:
            call.connect(b"\0" + name)
        except ConnectionRefusedError:
            return None
        except OSError:  # Earlier calls still wait there, and the kernel does not say whose it is.
            return None if pids else silent_process(0, None, "it takes no more calls; it may be stopped")
        pid, uid, _ = struct.unpack("iII", call.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if pids and pid not in pids:
            return None
        process = silent_process(pid, uid, None)
        try:
            call.sendall(b"w" if with_waits else b"s", socket.MSG_NOSIGNAL)
            lines = receive_all(call).decode(errors="replace").split("\n")
            if lines[-2:] != ["end", ""]:
                raise ConnectionResetError
            read_answer(lines[:-2], process)
        except socket.timeout:
            process["problem"] = "it does not answer; it may be stopped"
        except OSError:
            process["problem"] = "it hung up; only its own user and root get an answer"
        except (ValueError, LookupError):
            process["problem"] = "its answer is malformed"
        return process


def ask_all(pids: Sequence[int], with_waits: bool) -> List[Record]:
    """A process has a thread, and so a listener, for each of its domains."""
    with ThreadPoolExecutor(64) as pool:
        answers = [each for each in pool.map(lambda name: ask(name, pids, with_waits), listeners()) if each]
    processes: Dict[int, Record] = {}
    for answer in answers:
        # One of another PID namespace shows as 0.
        process = processes.setdefault(answer["pid"] or -len(processes) - 1, answer)
        if process is not answer:
            process["endpoints"] += answer["endpoints"]
            process["endpoints"].sort(key=itemgetter("number"))
            process["problem"] = process["problem"] or answer["problem"]
    return sorted(processes.values(), key=itemgetter("pid"))
