"""Measures a row in interleaved turns, and judges its ratios."""

import dataclasses
from collections.abc import Callable, Sequence
from statistics import median

from host import Absent, Failed, Host
from probes import Probe
from rows import Row

# Long messages get this many times the usual length of a run, so that it holds enough of them.
LONG_FROM = 4 << 20
LONG_FACTOR = 4


@dataclasses.dataclass
class Comparison:
    """Tether against one peer."""

    peer: Probe
    verdict: str  # holds, MISSED, skipped, FAILED, or nothing where there is no target.
    ratios: Sequence[float] = ()  # One for each turn.
    target: float | None = None


class Result:
    def __init__(self, row: Row) -> None:
        self.row = row
        # Of the probes that ran in every turn, and of the others.
        self.figures: dict[Probe, list[float]] = {probe: [] for probe in row.probes}
        self.troubles: dict[Probe, Absent | Failed] = {}

    def measure(self, host: Host, turns: int, seconds: float, on_turn: Callable[[int], None]) -> None:
        if self.row.size >= LONG_FROM:
            seconds *= LONG_FACTOR
        for turn in range(turns if self.row.is_timed else 1):
            on_turn(turn)
            # Every other turn runs backwards, so that no probe always follows the same one.
            for probe in list(self.figures)[:: -1 if turn % 2 else 1]:
                try:
                    self.figures[probe].append(probe.measure(host, seconds))
                except (Absent, Failed) as trouble:
                    self.troubles[probe] = trouble
                    del self.figures[probe]
                    if probe == self.row.tether:
                        self.figures.clear()
                        return

    def typical(self, probe: Probe) -> float | None:
        return median(self.figures[probe]) if probe in self.figures else None

    def ratios(self, probe: Probe, peer: Probe) -> list[float]:
        """Each run is compared with its neighbour in time, which cancels drift in the machine's speed."""
        return [ours / theirs for ours, theirs in zip(self.figures[probe], self.figures[peer], strict=True)]

    def comparisons(self) -> list[Comparison]:
        return [self.compare(peer, target) for peer, target in self.row.targets.items()]

    def compare(self, peer: Probe, target: float | None) -> Comparison:
        if trouble := self.troubles.get(self.row.tether) or self.troubles.get(peer):
            return Comparison(peer, "skipped" if isinstance(trouble, Absent) else "FAILED", (), target)
        ratios = self.ratios(self.row.tether, peer)
        if target is None:
            return Comparison(peer, "", ratios)
        return Comparison(peer, "holds" if median(ratios) <= target else "MISSED", ratios, target)
