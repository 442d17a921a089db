"""What a run has covered and found."""

from collections import Counter, defaultdict

from pytest_walshadow.conform.fuzz.batches import Batch, Finding

OUTCOMES = ("accepted", "refused", "undecided", "disagreed")

_SEEN_BITS = 2**29  # 64 MB, however long the run


class Tally:
    def __init__(self) -> None:
        self.distinct = 0
        """Different inputs that passed. Two can share a bit of the table, so this errs low."""
        self.by_kind: dict[str, Counter[str]] = defaultdict(Counter)
        self.by_major: Counter[int] = Counter()
        self.settings: dict[int, set[str]] = defaultdict(set)
        self.findings: dict[str, Finding] = {}
        self._seen = bytearray(_SEEN_BITS // 8)

    @property
    def inputs(self) -> int:
        return self.by_major.total()

    def count(self, outcome: str) -> int:
        return sum(outcomes[outcome] for outcomes in self.by_kind.values())

    def add(self, batch: Batch) -> list[Finding]:
        """Take a batch in. Returns those of its findings that are new."""
        self.by_major[batch.major] += batch.outcomes.total()
        self.settings[batch.major] |= batch.settings
        for (kind, outcome), count in batch.outcomes.items():
            self.by_kind[kind][outcome] += count
        for digest in batch.agreed:
            index, bit = divmod(digest % _SEEN_BITS, 8)
            self.distinct += not self._seen[index] >> bit & 1
            self._seen[index] |= 1 << bit
        return [new for new in batch.findings if self.findings.setdefault(new.case.id, new) is new]
