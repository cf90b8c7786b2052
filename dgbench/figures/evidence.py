"""The stored files behind a table's cells, and an account of those that are not there."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from dgbench.errors import UserError
from dgbench.plumbing.words import count
from dgbench.results.records import Evaluation, History, Model, RunRecord, Scores
from dgbench.results.store import StoredRun
from dgbench.shares import Shares
from dgbench.tabulation import naming, order, significance
from dgbench.tabulation.table import Cell, Table, Trial


@dataclass(frozen=True)
class Shown:
    """The run that stands for one seed of a cell."""

    seed: int
    stored: StoredRun
    model: Model | None
    """The weights that the table scores. None if it diverged."""
    evaluation: Evaluation | None
    scores: Scores | None
    """On the images that the table scores."""

    @property
    def record(self) -> RunRecord:
        return self.stored.record


class Evidence:
    """Reads what one table's runs have stored. Whatever is missing costs only the parts that need it."""

    def __init__(self, select: str, runs: Mapping[str, StoredRun]) -> None:
        self._select, self._runs = select, runs
        self._lacking: dict[tuple[str, str], set[str]] = defaultdict(set)

    def leave_out(self, what: str, why: str, run: str) -> None:
        self._lacking[what, why].add(run)

    def omissions(self) -> list[str]:
        return [
            f"{what} of {count(len(runs), 'run')} are left out: {why}" for (what, why), runs in self._lacking.items()
        ]

    def shown(self, cell: Cell) -> list[Shown]:
        """Trials that were not chosen stay out: to see their scores on the target is to start choosing by them."""
        found = []
        for seed in cell.seeds.values():
            if trial := seed.trials[0] if seed.diverged else seed.chosen:
                if stored := self._runs.get(trial.run):
                    found.append(self._shown(trial, stored))
                else:
                    self.leave_out("All details", "the record cannot be read in full.", trial.run)
        return found

    def history(self, shown: Shown) -> History | None:
        try:
            return shown.stored.folder.history(shown.record)
        except (UserError, OSError):
            self.leave_out("Learning curves", "the history file is missing or damaged.", shown.record.id)
            return None

    def shares(self, shown: Shown) -> Iterator[tuple[Shares, dict[str, float]]]:
        record, stored = shown.record, shown.model.validation.diagnostics if shown.model else {}
        stored = stored | (shown.evaluation.observations if shown.evaluation else {})
        for shares in record.drawn():
            if values := shares.read(stored, record.spec.source_names):
                yield shares, values
            elif shown.evaluation and shares in record.reported_shares:
                self.leave_out(f"The shares '{shares.name}'", "not every source has one from 0 to 1.", record.id)

    def _shown(self, trial: Trial, stored: StoredRun) -> Shown:
        select, record = self._select, stored.record
        evaluation = next((found for found in stored.evaluations if found.key == trial.evaluation), None)
        scores = (evaluation.rest_scores if select == "oracle" else evaluation.scores) if evaluation else None
        return Shown(trial.seed, stored, record.selected if select == "source" else record.last, evaluation, scores)


def against_default(table: Table, or_first: bool = True) -> Table:
    """Against plain training, or else the first row."""
    base = order.default_baseline(table.rows)
    wanted = len(table.rows) > 1 and (or_first or base.method in order.PLAIN_TRAINING)
    return significance.against(table, naming.name_of(base, table)) if wanted else table
