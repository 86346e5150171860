"""Measures a row in interleaved turns, and judges its ratios."""

import dataclasses
from statistics import median

from host import Absent, Failed

# Long messages get this many times the usual length of a run, so that it holds enough of them.
LONG_FROM = 4 << 20
LONG_FACTOR = 4


@dataclasses.dataclass
class Comparison:
    """Tether against one peer."""

    peer: object
    verdict: str  # holds, MISSED, skipped, FAILED, or nothing where there is no target.
    ratios: list = ()  # One for each turn.
    stated: float | None = None
    target: float | None = None  # Higher than stated, if the machine's limit raised it.


class Result:
    def __init__(self, row):
        self.row = row
        self.figures = {probe: [] for probe in row.probes}  # Of the probes that ran in every turn.
        self.troubles = {}  # From each other probe to its Absent or Failed.

    def measure(self, host, turns, seconds, on_turn):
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

    def typical(self, probe):
        return median(self.figures[probe]) if probe in self.figures else None

    def fastest_limit(self):
        return min(
            (probe for probe in self.row.limits if probe in self.figures), key=self.typical, default=None
        )

    def ratios(self, probe, peer):
        """Each run is compared with its neighbour in time, which cancels drift in the machine's speed."""
        return [ours / theirs for ours, theirs in zip(self.figures[probe], self.figures[peer], strict=True)]

    def comparisons(self):
        return [self.compare(peer, stated) for peer, stated in self.row.targets.items()]

    def compare(self, peer, stated):
        if trouble := self.troubles.get(self.row.tether) or self.troubles.get(peer):
            return Comparison(
                peer, "skipped" if isinstance(trouble, Absent) else "FAILED", (), stated, stated
            )
        ratios = self.ratios(self.row.tether, peer)
        if stated is None:
            return Comparison(peer, "", ratios)
        target = stated
        if self.row.yields_to_limit and (limit := self.fastest_limit()):
            target = max(stated, median(self.ratios(limit, peer)))
        return Comparison(peer, "holds" if median(ratios) <= target else "MISSED", ratios, stated, target)
