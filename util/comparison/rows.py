"""What is compared with what, and the most that each ratio may be."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from host import Words
from probes import Bench, Instructions, IntelMpi, OpenMpi, Probe, Ucx

KIB = 1 << 10
MIB = 1 << 20

# Powers of two, and sizes just past them, where a provider changes its protocol.
SWEEP = [1, 8, 33, 64, 257, KIB, 4 * KIB, 4 * KIB + 1, 8 * KIB, 8 * KIB + 1, 16 * KIB + 1, 32 * KIB]
SWEEP += [64 * KIB, 64 * KIB + 1, 256 * KIB, MIB + 1, 4 * MIB]
UNALIGNED = ("--offset", 3)

# From a peer to the most that Tether's figure may be, as a multiple of the peer's. None sets no target.
Targets = Mapping[Probe, float | None]


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    size: int
    tether: Probe
    targets: Targets
    limits: tuple[Probe, ...] = ()  # Of the bare machine. The fastest is shown.
    yields_to_limit: bool = False  # A target that lies below the fastest limit is raised to it.
    curve: tuple[str, str] | None = None  # The link and test of the plot that the row is a point of.
    unit: str = "us"

    @property
    def probes(self) -> list[Probe]:
        return list(dict.fromkeys([self.tether, *self.targets, *self.limits]))

    @property
    def is_timed(self) -> bool:
        return self.unit == "us"


def size_name(size: int) -> str:
    for unit, suffix in ((MIB, "M"), (KIB, "k")):
        if size >= unit and size % unit == 0:
            return f"{size // unit}{suffix}"
    return str(size)


def bench(provider: str, test: str, size: int, *more: object, **details: str) -> Bench:
    return Bench(provider, (test, "--size", size, *more), **details)


def limits(link: str, size: int) -> tuple[Probe, ...]:
    """The bare ways between two processes that can be the fastest at this size."""
    if link == "tcp":
        names = ["raw-tcp"]
    elif size < 64 * KIB:
        names = ["raw-ring" if size <= 64 else "raw-pipeline"]
    else:
        names = ["raw-pipeline", "raw-cma", "raw-cma-split"]
    return tuple(bench(name, "latency", size) for name in names)


def against_provider(
    name: str,
    link: str,
    test: str,
    size: int,
    most: float | None = 1.0,
    more: Words = (),
    peer: str | None = None,
    others: Targets | None = None,
    **details: Any,
) -> Row:
    """Tether on a link, against the provider of that name. `most` is None where that sets no target."""
    targets: Targets = {bench(peer or link, test, size, *more): most, **(others or {})}
    tether = bench("tether", test, size, *more, link=link)
    return Row(f"{name}/{size_name(size)}", size, tether, targets, **details)


def tagged() -> Iterator[Row]:
    def latency(
        link: str, size: int, most: float | None, others: Targets | None = None, **details: Any
    ) -> Row:
        name = f"{link}/latency"
        return against_provider(
            name, link, "latency", size, most, others=others, limits=limits(link, size), **details
        )

    yield latency("shm", 8, 0.75, {Ucx("tag_lat", 8, 5_000_000): 1.0})
    yield against_provider("shm/stream", "shm", "stream", 8, None, others={Ucx("tag_bw", 8, 30_000_000): 1.0})
    yield latency("shm", 4 * KIB, None, {Ucx("tag_lat", 4 * KIB, 1_500_000): 1.0})
    for size, most in ((64 * KIB, 0.35), (MIB, 0.35), (16 * MIB, 0.5)):
        yield latency("shm", size, most, {bench("raw-memcpy", "latency", size): None}, yields_to_limit=True)
    yield against_provider(
        "shm/fresh", "shm", "latency", MIB, 0.75, ["--fresh"], limits=limits("shm", MIB), yields_to_limit=True
    )
    yield latency("tcp", 8, None, {bench("raw-tcp", "latency", 8): 1.1})
    yield against_provider("tcp/stream", "tcp", "stream", 8, 0.25)
    yield latency("tcp", MIB, 1.0)


def mpi() -> Iterator[Row]:
    yield Row("mpi/latency/8", 8, OpenMpi(8, True), {OpenMpi(8, False): 1.1, IntelMpi(8): None})
    targets: Targets = {OpenMpi(MIB, False): 0.4, IntelMpi(MIB): 1.1}
    yield Row("mpi/latency/1M", MIB, OpenMpi(MIB, True), targets, limits("shm", MIB), yields_to_limit=True)


def scale() -> Iterator[Row]:
    plain = bench("tether", "latency", 8, link="shm", label="no load")
    for load in ("idle=600", "tcp=1", "posted=20000", "unexpected=20000"):
        loaded = bench("tether", "latency", 8, "--load", load, link="shm")
        yield Row(f"load/{load.partition('=')[0]}", 8, loaded, {plain: 1.2})
    for size in (8, 64 * KIB):
        yield against_provider("crowd", "shm", "crowd", size)
    for size in (8, 64 * KIB, MIB):
        yield against_provider("busy", "shm", "busy", size)
    targets: Targets = {bench(name, "getinfo", 0): 1.0 for name in ("shm", "tcp")}
    yield Row("getinfo", 0, bench("tether", "getinfo", 0), targets)


def one_sided() -> Iterator[Row]:
    for link in ("shm", "tcp"):
        for test in ("write", "read", "atomic"):
            peer = "tcp;ofi_rxm" if (link, test) == ("tcp", "atomic") else link  # tcp alone has no atomics.
            for size in (8, MIB):
                yield against_provider(f"{link}/{test}", link, test, size, peer=peer)


def instructions() -> Iterator[Row]:
    solo = ("solo", "--size", 8)
    tether = Instructions("tether", solo, link="shm")
    yield Row("instructions/8", 8, tether, {Instructions("shm", solo): None}, unit="instructions")


def sweep() -> Iterator[Row]:
    for link in ("shm", "tcp"):
        name = f"sweep/{link}"
        for size in SWEEP:
            curve = (link, "latency")
            yield against_provider(
                f"{name}/latency", link, "latency", size, limits=limits(link, size), curve=curve
            )
        for size in SWEEP:
            yield against_provider(f"{name}/unaligned", link, "latency", size, more=UNALIGNED)
        for size in SWEEP[:-1]:  # A window of the last would take longer than all the others.
            yield against_provider(f"{name}/stream", link, "stream", size, curve=(link, "stream"))


ROWS = [*tagged(), *mpi(), *scale(), *one_sided(), *instructions(), *sweep()]
