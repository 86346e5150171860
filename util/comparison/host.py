"""What is installed on this host, and how a program is run on it."""

import contextlib
import dataclasses
import functools
import os
import shlex
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
PATIENCE = 60  # Seconds, for any one program.

# Each word and value is passed on as its text.
Words = Sequence[object]
Settings = Mapping[str, object]


class Absent(Exception):
    """Something that a measurement needs is not installed."""


class Failed(Exception):
    """A program failed, was late, or delivered a wrong byte."""


@dataclasses.dataclass(frozen=True)
class Host:
    build: Path
    scratch: Path
    cpus: tuple[str, ...]  # Empty, it leaves the choice to tether-bench.

    @property
    def bench(self) -> Path:
        return self.build / "util/tether-bench"


def named_folder(variable: str) -> Path:
    """The folder that a variable names. Those of MPICH default to where .ci/run installs it."""
    if os.environ.get(variable):
        return Path(os.environ[variable]).absolute()
    if variable == "TETHER_MPICH":
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tether/mpich"
    if variable == "TETHER_LIBFABRIC_2":
        return named_folder("TETHER_MPICH") / "lib"
    raise Absent(f"{variable} is not set")


def installed(variable: str, name: str) -> Path:
    """A file under the folder that a variable names."""
    path = named_folder(variable) / name
    if not path.exists():
        raise Absent(f"there is no {name} under {variable}")
    return path


@contextlib.contextmanager
def started(
    command: Words, settings: Settings, folder: Path | None = None
) -> Iterator[subprocess.Popen[str]]:
    """Runs a program with no settings of any library but these, and ends it and its children at the end."""
    libraries = ("FI_", "UCX_", "OMPI_", "PRTE_", "I_MPI_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(libraries)}
    environment |= {name: str(value) for name, value in settings.items()}
    try:
        process = subprocess.Popen(
            [str(word) for word in command],
            env=environment,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
    except FileNotFoundError:
        raise Absent(f"{command[0]} is missing") from None
    with process:
        try:
            yield process
        finally:
            # SIGTERM comes first, so that a library can remove its files from /dev/shm.
            for number in (signal.SIGTERM, signal.SIGKILL):
                if process.poll() is None:
                    os.killpg(process.pid, number)
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(2)


def finish(process: subprocess.Popen[str]) -> str:
    """Waits for a program to succeed, and returns all that it printed."""
    assert isinstance(process.args, list)
    command = shlex.join(process.args)
    try:
        output, _ = process.communicate(timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        raise Failed(f"{command} did not finish in {PATIENCE} s") from None
    if process.returncode != 0:
        raise Failed(f"{command} ended with status {process.returncode}:\n{output.strip()}")
    return output


def run(command: Words, settings: Settings | None = None, folder: Path | None = None) -> str:
    with started(command, settings or {}, folder) as process:
        return finish(process)


@functools.cache
def is_isolated() -> bool:
    """Whether util/isolate, which started us, can make a network namespace here."""
    return subprocess.run([SOURCE / "util/isolate"], capture_output=True, check=False).returncode == 0
