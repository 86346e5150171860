"""What is compared with what, and the most that each ratio may be."""

import dataclasses
from collections.abc import Iterator, Mapping

from host import Words
from probes import Bare, Bench, Count, Instructions, IntelMpi, MpiWork, OpenMpi, Probe, Ucx

KIB = 1 << 10
MIB = 1 << 20

# Powers of two, and sizes just past them, where a provider changes its protocol.
SWEEP = [1, 8, 33, 64, 257, KIB, 4 * KIB, 4 * KIB + 1, 8 * KIB, 8 * KIB + 1, 16 * KIB + 1, 32 * KIB]
SWEEP += [64 * KIB, 64 * KIB + 1, 128 * KIB, 256 * KIB, 256 * KIB + 1, MIB + 1, 4 * MIB]
FRESH = ("--fresh",)
UNALIGNED = ("--offset", 3)

# From a peer to the most that Tether's figure may be, as a multiple of the peer's. None sets no target.
Targets = Mapping[Probe, float | None]


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    size: int
    tether: Probe
    targets: Targets
    curve: tuple[str, str] | None = None  # The link and test of the plot that the row is a point of.
    unit: str = "us"

    @property
    def probes(self) -> list[Probe]:
        return [self.tether, *self.targets]

    @property
    def is_timed(self) -> bool:
        return self.unit == "us"


def size_name(size: int) -> str:
    for unit, suffix in ((MIB, "M"), (KIB, "k")):
        if size >= unit and size % unit == 0:
            return f"{size // unit}{suffix}"
    return str(size)


def bench(provider: str, test: str, size: int, *more: object, link: str | None = None) -> Bench:
    return Bench(provider, (test, "--size", size, *more), link)


def bare(link: str, size: int, *more: object) -> Bare:
    """The ways between two processes, with no protocol, that can be the fastest at this size."""
    if link != "shm":
        names = ["raw-tcp"]
    elif size < 16 * KIB:
        names = ["raw-ring" if size <= 64 else "raw-pipeline"]
    else:
        names = ["raw-pipeline", "raw-cma", "raw-cma-split"]
    return Bare(tuple(bench(name, "latency", size, *more) for name in names))


def against_provider(
    name: str,
    link: str,
    test: str,
    size: int,
    most: float | None = None,
    more: Words = (),
    others: Targets | None = None,
    curve: tuple[str, str] | None = None,
) -> Row:
    """Tether on a link, against the provider of that name. tcp alone has no atomics."""
    peer = "shm" if link == "shm" else "tcp;ofi_rxm" if test == "atomic" else "tcp"
    targets: Targets = {bench(peer, test, size, *more): most, **(others or {})}
    tether = bench("tether", test, size, *more, link=link)
    return Row(f"{name}/{size_name(size)}", size, tether, targets, curve)


def instructions() -> Iterator[Row]:
    solo = ("solo", "--size", 8)
    targets: Targets = {Instructions("shm", solo): None, Count("ceiling", 630): 1.0, Count("goal", 500): 1.0}
    yield Row("instructions/8", 8, Instructions("tether", solo, "shm"), targets, unit="instructions")


def one_host() -> Iterator[Row]:
    def row(name: str, test: str, size: int, most: float | None, others: Targets, more: Words = ()) -> Row:
        return against_provider(f"shm/{name}", "shm", test, size, most, more, others)

    yield row("latency", "latency", 8, None, {Ucx("tag_lat", 8, 5_000_000): 0.95, bare("shm", 8): None})
    yield row("stream", "stream", 8, None, {Ucx("tag_bw", 8, 30_000_000): 0.95})
    yield row("latency", "latency", 4 * KIB, None, {Ucx("tag_lat", 4 * KIB, 1_500_000): 1.0})
    for size in (16 * KIB, 64 * KIB, 256 * KIB):
        yield row("latency", "latency", size, 0.9, {})
        yield row("fresh", "latency", size, None, {bare("shm", size, *FRESH): 1.2}, FRESH)
    for size in (MIB, 16 * MIB):
        yield row("latency", "latency", size, None, {bare("shm", size): 1.1})
    for size in (16 * KIB, 50_000, 256 * KIB, 2 * MIB):
        yield row("exchange", "exchange", size, 0.8, {}, FRESH)
    for test, sizes in (("busy", (8, 64 * KIB, MIB)), ("crowd", (8, 64 * KIB))):
        for size in sizes:
            yield against_provider(test, "shm", test, size, 1.0 if size == 64 * KIB else None)


def tcp() -> Iterator[Row]:
    yield against_provider("tcp/latency", "tcp", "latency", 8, others={bare("tcp", 8): 1.1})
    yield against_provider("tcp/stream", "tcp", "stream", 8, 0.25)


def mpi() -> Iterator[Row]:
    everything = MpiWork(8, 4 * MIB, patterns=4)
    yield Row("mpi/patterns", 0, OpenMpi(everything, True), {OpenMpi(everything, False): 0.9})
    for size in (8, MIB):
        work = MpiWork(size, size, patterns=1)
        peers: Targets = {OpenMpi(work, False): None, IntelMpi(work): None}
        yield Row(f"mpi/latency/{size_name(size)}", size, OpenMpi(work, True), peers)


def scale() -> Iterator[Row]:
    plain = dataclasses.replace(bench("tether", "latency", 8, link="shm"), label="no load")
    for load in ("idle=600", "tcp=1", "posted=20000", "unexpected=20000"):
        loaded = bench("tether", "latency", 8, "--load", load, link="shm")
        yield Row(f"load/{load.partition('=')[0]}", 8, loaded, {plain: None})
    targets: Targets = {bench("shm", "getinfo", 0): None, bench("tcp", "getinfo", 0): 1.0}
    yield Row("getinfo", 0, bench("tether", "getinfo", 0), targets)


def one_sided() -> Iterator[Row]:
    for link in ("shm", "tcp"):
        for test in ("write", "read", "atomic"):
            for size in (8, MIB):
                yield against_provider(f"{link}/{test}", link, test, size)


def sweep() -> Iterator[Row]:
    for link, most in (("shm", 1.0), ("tcp", 1.15), ("unchecked", 1.0)):
        name, is_drawn = f"sweep/{link}", link != "unchecked"
        for size in SWEEP:
            others: Targets = {bare(link, size): None} if is_drawn else {}
            curve = (link, "latency") if is_drawn else None
            yield against_provider(f"{name}/latency", link, "latency", size, most, (), others, curve)
        for size in SWEEP if is_drawn else ():
            yield against_provider(f"{name}/unaligned", link, "latency", size, most, UNALIGNED)
        for size in SWEEP[:-1]:  # A window of the last would take longer than all the others.
            curve = (link, "stream") if is_drawn else None
            yield against_provider(f"{name}/stream", link, "stream", size, most, curve=curve)


ROWS = [*instructions(), *one_host(), *tcp(), *mpi(), *scale(), *one_sided(), *sweep()]
