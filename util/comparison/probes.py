"""The ways to take one figure."""

import contextlib
import csv
import dataclasses
import functools
import os
import re
import subprocess
import time
from pathlib import Path
from typing import Protocol

from host import PATIENCE, Absent, Failed, Host, Words
from host import finish, installed, is_isolated, named_folder, run, started


class Probe(Protocol):
    @property
    def name(self) -> str:
        """What the table calls it."""

    def measure(self, host: Host, seconds: float) -> float:
        """Starts fresh processes, and returns their figure."""


def find(pattern: str, output: str) -> re.Match[str]:
    """The first match, which a program that works has printed."""
    match = re.search(pattern, output, re.MULTILINE)
    if not match:
        raise Failed(f"nothing like '{pattern}' was printed:\n{output.strip()}")
    return match


def tether_settings(host: Host, link: str | None) -> dict[str, object]:
    """Tether's defaults, but for a forced link. The statistics are printed as an endpoint closes."""
    settings = {"FI_PROVIDER_PATH": host.build, "FI_TETHER_IFACE": "lo", "FI_TETHER_STATS": 1}
    if link == "unchecked":
        settings["FI_TETHER_INTEGRITY"] = 0
    return settings | ({"FI_TETHER_LINKS": "tcp"} if link in ("tcp", "unchecked") else {})


def require_link(output: str, link: str) -> None:
    if f"tether: link={'tcp' if link == 'unchecked' else link} " not in output:
        raise Failed(f"the run did not use Tether's {link} link:\n{output.strip()}")


def run_bench(host: Host, arguments: Words, link: str | None = None, tool: Words = ()) -> str:
    """Runs tether-bench, on libfabric 2.x if that is installed, and returns its output."""
    settings = tether_settings(host, link)
    with contextlib.suppress(Absent):
        settings["LD_LIBRARY_PATH"] = installed("TETHER_LIBFABRIC_2", "libfabric.so.1").parent
    cpus = ["--cpus", ",".join(host.cpus)] if host.cpus else []
    output = run([*tool, host.bench, *arguments, "--runs", 1, *cpus], settings)
    if link:
        require_link(output, link)
    return output


@dataclasses.dataclass(frozen=True)
class Bench:
    """A provider or a limit, as tether-bench measures it."""

    provider: str
    arguments: tuple[object, ...]
    link: str | None = None  # That Tether must use: shm, tcp, or unchecked for TCP without its checks.
    label: str | None = None

    @property
    def name(self) -> str:
        return self.label or self.provider

    def measure(self, host: Host, seconds: float) -> float:
        figures = host.scratch / "run.csv"
        self.run(host, ["--time", seconds, "--csv", figures])
        with figures.open(newline="") as file:
            return float(next(csv.DictReader(file))["microseconds"])

    def run(self, host: Host, more: Words, tool: Words = ()) -> None:
        try:
            run_bench(host, [*self.arguments, "--provider", self.provider, *more], self.link, tool)
        except Failed as failure:
            pattern = "libfabric has no provider|libfabric offers only|attach: Operation not permitted"
            if self.provider != "tether" and re.search(pattern, str(failure)):
                raise Absent(f"this libfabric or kernel does not offer {self.provider}") from None
            raise


@dataclasses.dataclass(frozen=True)
class Bare:
    """The fastest of the machine's limits in each turn."""

    limits: tuple[Bench, ...]
    name = "bare"

    def measure(self, host: Host, seconds: float) -> float:
        figures = [self.limits[0].measure(host, seconds)]
        for limit in self.limits[1:]:
            with contextlib.suppress(Absent):
                figures.append(limit.measure(host, seconds))
        return min(figures)


@dataclasses.dataclass(frozen=True)
class Count:
    """A stated number of instructions, for a target that is no ratio to a peer."""

    name: str
    count: int

    def measure(self, host: Host, seconds: float) -> float:
        return self.count


class Instructions(Bench):
    """What callgrind counts for one message of the solo test: its send, its receive and their loop."""

    ROUNDS = 100_000

    def measure(self, host: Host, seconds: float) -> float:
        counts = host.scratch / f"callgrind-{self.provider}"
        # Each batch gets a numbered file, and the timed batch is the last.
        # callgrind keeps only one action for each pattern, so the two are spelt differently.
        tool = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={counts}.%p"]
        tool += ["--toggle-collect=*Solo::run*", "--dump-after=*::Solo::run*"]
        self.run(host, ["--time", "1ms", "--rounds", self.ROUNDS], tool)
        batches = list(host.scratch.glob(f"{counts.name}.*.*"))
        if not batches:
            raise Absent("tether-bench has no symbols for callgrind")
        last = max(batches, key=lambda path: int(path.suffix[1:])).read_text()
        for path in batches:
            path.unlink()
        return int(find(r"^totals: (\d+)", last)[1]) / self.ROUNDS


@dataclasses.dataclass(frozen=True)
class Ucx:
    """A test of ucx_perftest, over shared memory."""

    test: str
    size: int
    per_second: int  # Roughly how many iterations fit, since ucx_perftest takes a count and no time.
    name = "UCX"
    PORT = 13337

    def measure(self, host: Host, seconds: float) -> float:
        program = installed("TETHER_MPICH", "bin/ucx_perftest")
        if not is_isolated():
            raise Absent("ucx_perftest listens on every interface, and there is no network namespace for it")
        count = max(1000, round(self.per_second * seconds))
        command = [program, "-p", self.PORT, "-t", self.test, "-s", self.size, "-n", count, "-w", count // 4]
        settings = {"UCX_TLS": "sm,self"}
        with started([*command, "-c", host.cpus[1]], settings) as server:
            self.await_listener(server)
            output = run([*command, "-c", host.cpus[0], "-f", "-v", "127.0.0.1"], settings)
            finish(server)
        # The rate has more digits than the time, and in tag_lat it is that of single messages too.
        lines = [line for line in output.splitlines() if re.match(r"iterations,|\d+,", line)]
        if len(lines) != 2:
            raise Failed(f"ucx_perftest printed no figure:\n{output.strip()}")
        return 1e6 / float(next(csv.DictReader(lines))["overall_mr"])

    def await_listener(self, server: subprocess.Popen[str]) -> None:
        listening = f":{self.PORT:04X} 00000000:0000 0A "
        deadline = time.monotonic() + PATIENCE
        while listening not in Path("/proc/self/net/tcp").read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                raise Failed(f"ucx_perftest did not listen:\n{finish(server).strip()}")
            time.sleep(0.005)


@dataclasses.dataclass(frozen=True)
class MpiWork:
    """The first few of ping-pong, exchange, allreduce and alltoall, at doubling sizes."""

    least: int
    most: int
    patterns: int


@functools.cache
def program_for(host: Host, library: str, headers: str) -> Path:
    """Compiles the MPI program. Each argument is the variable that names a prefix."""
    lib = installed(library, "lib/libmpi.so").parent
    include = installed(headers, "include/mpi.h").parent
    source = Path(__file__).with_name("mpi_patterns.c")
    program = host.scratch / f"patterns-{library}"
    libraries = [f"-L{lib}", f"-Wl,-rpath,{lib}", "-lmpi", "-lm"]
    run(["cc", "-std=c11", "-O2", f"-I{include}", source, *libraries, "-o", program])
    return program


def run_mpi(
    launcher: Words, program: Path, host: Host, work: MpiWork, seconds: float, settings: dict[str, object]
) -> tuple[float, str]:
    arguments = [work.patterns, work.least, work.most, seconds, *host.cpus]
    output = run([*launcher, "-n", 2, program, *arguments], settings | {"TMPDIR": host.scratch})
    return float(find(r"^microseconds: (\S+)$", output)[1]), output


@dataclasses.dataclass(frozen=True)
class OpenMpi:
    """Open MPI 5, on Tether as tether-mpi(7) says or on its own shared memory."""

    work: MpiWork
    on_tether: bool

    @property
    def name(self) -> str:
        return "tether" if self.on_tether else "Open MPI"

    def measure(self, host: Host, seconds: float) -> float:
        program = program_for(host, "TETHER_OPENMPI5", "TETHER_OPENMPI5")
        launcher = [installed("TETHER_OPENMPI5", "bin/mpirun"), "--allow-run-as-root", "--bind-to", "none"]
        settings: dict[str, object] = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm"}
        if self.on_tether:
            settings = tether_settings(host, "shm") | {
                "FI_PROVIDER": "tether",
                "OMPI_MCA_pml": "cm",
                "OMPI_MCA_mtl": "ofi",
                "OMPI_MCA_btl": "self,ofi",
                "OMPI_MCA_opal_common_ofi_provider_include": "tether",
            }
        figure, output = run_mpi(launcher, program, host, self.work, seconds, settings)
        if self.on_tether:
            require_link(output, "shm")
        return figure


@dataclasses.dataclass(frozen=True)
class IntelMpi:
    """Intel MPI on its own shared memory. Its runtime has no headers, and shares MPICH's binary interface."""

    work: MpiWork
    name = "Intel MPI"

    def measure(self, host: Host, seconds: float) -> float:
        program = program_for(host, "TETHER_INTEL_MPI", "TETHER_MPICH")
        launcher = installed("TETHER_INTEL_MPI", "bin/mpiexec")
        settings = {
            "PATH": f"{launcher.parent}:{os.environ['PATH']}",
            "I_MPI_ROOT": named_folder("TETHER_INTEL_MPI"),
            "I_MPI_FABRICS": "shm",
            "I_MPI_HYDRA_IFACE": "lo",
            "I_MPI_PIN": 0,
        }
        return run_mpi([launcher], program, host, self.work, seconds, settings)[0]
