"""Successive halving: the trials of a search are compared in rounds, and only the better half of each goes on.

Nothing is remembered between two rounds, or two commands. Each round reads validations that every run makes anyway, up
to a step that follows from its spec, so the whole search is replayed from the runs' histories. A trial that is further
along than its round, or finished, is judged as if it were not.
"""

import logging
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import fmean

from dgbench.engine import model
from dgbench.engine.checkpoint import Checkpoints
from dgbench.engine.inputs import Sources
from dgbench.engine.plan import Plan
from dgbench.errors import UserError
from dgbench.metrics import METRICS
from dgbench.plumbing import progress
from dgbench.plumbing.choices import Keep
from dgbench.plumbing.files import digest, locked
from dgbench.plumbing.notices import say_once
from dgbench.results.records import Stop
from dgbench.results.store import RunFolder, Store
from dgbench.sweep.search import searches
from dgbench.tabulation.naming import row_name
from dgbench.workspace import Workspace

ROUNDS = (1 / 8, 1 / 4, 1 / 2)
"""The shares of a run after which trials are compared."""
FEWEST = 2
"""No round leaves fewer."""


@dataclass(frozen=True)
class Entrant:
    """A trial, with what its method says of its course."""

    plan: Plan
    steps: int
    idea_starts: float

    @property
    def id(self) -> str:
        return self.plan.spec.id

    def judged_at(self, share: float, first_start: float) -> int | None:
        """Its first validation after that share of what follows `first_start`. None if it sits that round out.

        Its own idea must have had as long as the earliest one has had in the first round.
        """
        every = self.plan.spec.conditions.validate_every
        step = every * math.ceil(max(1, self._step(first_start, share)) / every)
        begun = step > self._step(self.idea_starts) and step >= self._step(self.idea_starts, ROUNDS[0])
        return step if begun and step < self.steps else None

    def merit(self, folder: RunFolder, step: int) -> float | None:
        """That of the weights that would be selected if it ended at this step. None if it has to train for that."""
        spec, record = self.plan.spec, folder.intact_record()
        if record and record.diverged_at is not None and record.diverged_at <= step:
            return -math.inf
        validations = []
        with suppress(UserError):  # its history is missing or damaged
            validations = folder.history(record).validations if record else []
        if all(each.step != step for each in validations):
            # One that has ended costs no more, so it may as well stay.
            return math.nan if folder.has_ended else None
        after = step - 1 if spec.conditions.select == "last" else self._step(self.idea_starts)
        values = (each.mean(spec.selecting_metric) for each in validations if after < each.step <= step)
        return max((METRICS[spec.selecting_metric].merit(v) for v in values if not math.isnan(v)), default=-math.inf)

    def _step(self, start: float, share: float = 0) -> int:
        return round(self.steps * (start + share * (1 - start)))


@dataclass
class Standing:
    """How far one search has been decided."""

    going: list[Entrant]
    """The trials that no round has stopped."""
    stopped: dict[str, int] = field(default_factory=dict)
    """The step at which each of the others lost, by its id. Those that came closest are last."""
    waiting: dict[str, int] = field(default_factory=dict)
    """The steps that trials must reach before the next round. Without any, those that are `going` run to their end."""


def replay(entrants: Sequence[Entrant], merit: Callable[[Entrant, int], float | None]) -> Standing:
    """Hold the rounds of one search, as far as `merit` knows. One whose merit is NaN sits the round out."""
    standing, first_start = Standing(list(entrants)), min(each.idea_starts for each in entrants)
    for share in ROUNDS:
        due = [(each, step) for each in standing.going if (step := each.judged_at(share, first_start))]
        if len(due) <= FEWEST:
            continue
        known = {each.id: value for each, step in due if (value := merit(each, step)) is not None}
        if len(known) < len(due):
            return replace(standing, waiting={each.id: step for each, step in due if each.id not in known})
        judged = [(each.id, step) for each, step in due if not math.isnan(known[each.id])]
        judged.sort(key=lambda pair: -known[pair[0]])  # the earlier trial wins a tie
        standing.stopped |= dict(reversed(judged[max(FEWEST, math.ceil(len(judged) / 2)) :]))
        standing.going = [each for each in standing.going if each.id not in standing.stopped]
    return standing


class Halving:
    """The searches of one sweep."""

    def __init__(self, plans: Sequence[Plan], workspace: Workspace) -> None:
        self._workspace, self._store = workspace, Store(workspace.results)
        self._courses: dict[Hashable, tuple[int, float]] = {}
        with progress.task("Planning the rounds", None):
            self._searches = [[self._entrant(planned) for planned in search] for search in searches(plans)]

    def share(self) -> float:
        """Of the steps of the full searches. It is exact if all trials are equally long, and start equally early."""
        shares = []
        for search in self._searches:
            stopped, spec = replay(search, lambda each, step: 0.0).stopped, search[0].plan.spec
            shares += [stopped.get(each.id, each.steps) / each.steps for each in search]
            if not stopped and len(search) > FEWEST:
                notice = (
                    f"--halving stops no trial of {row_name(spec.name, spec.variant)}: its validation scores count "
                    "only at the end of the run, too late to compare the trials."
                )
                say_once([notice], self._workspace.said, logging.WARNING)
        return fmean(shares)

    def unsettled(self) -> list[Plan]:
        """Every trial that has ended or may yet, with the step of its next round if it has to train for that."""
        return [planned for pair in self._standings() for planned in self._unsettled(*pair)]

    def next_plans(self, seeds: Collection[int]) -> list[Plan]:
        """What the searches need now: trials up to their next round, and after the last one, all that must end."""
        return [
            planned
            for search, standing in self._standings(seeds)
            for planned in self._unsettled(search, standing)
            if planned.until or not standing.waiting
        ]

    def survivors(self) -> list[tuple[list[Plan], int]]:
        """For each search that is decided, the trials that no round stopped, and how many it had."""
        decided = [(search, standing) for search, standing in self._standings() if not standing.waiting]
        return [([each.plan for each in standing.going], len(search)) for search, standing in decided]

    def record_stops(self, keep: Keep, seeds: Collection[int]) -> None:
        """Tell tables which unfinished trials have lost. One that lost another search may be wanted in this one."""
        for search, standing in self._standings(seeds):
            for each in search:
                step = standing.stopped.get(each.id)
                _record(self._store.folder(each.id), Stop(step, len(search)) if step else None, keep)

    def _unsettled(self, search: list[Entrant], standing: Standing) -> list[Plan]:
        left = (each for each in search if each.id not in standing.stopped or self._store.folder(each.id).has_ended)
        return [replace(each.plan, until=standing.waiting.get(each.id)) for each in left]

    def _standings(self, seeds: Collection[int] | None = None) -> list[tuple[list[Entrant], Standing]]:
        chosen = (search for search in self._searches if seeds is None or search[0].plan.spec.seed in seeds)
        return [(search, self._standing(search)) for search in chosen]

    def _standing(self, search: list[Entrant]) -> Standing:
        def diverged(each: Entrant) -> bool:
            record = self._store.folder(each.id).intact_record()
            return bool(record and record.status == "diverged")

        standing = replay(search, lambda each, step: each.merit(self._store.folder(each.id), step))
        # If all that went on have diverged since, the best of the others takes their place.
        while standing.stopped and not standing.waiting and all(map(diverged, standing.going)):
            standing.stopped.popitem()
            standing.going = [each for each in search if each.id not in standing.stopped]
        return standing

    def _entrant(self, planned: Plan) -> Entrant:
        """Builds the method, once for all the trials and seeds that it cannot tell apart."""
        spec, protocol = planned.spec, planned.spec.conditions
        options = digest([spec.options_of(part) for part in spec.parts])
        key = spec.name, options, spec.sources, spec.protocol, protocol.steps, protocol.batch_size
        if key not in self._courses:
            self._courses[key] = protocol.steps, 1.0
            with suppress(Exception):  # the survey or the run itself says why it cannot be built
                images = Sources(spec, self._workspace).facts.train_images
                method = model.build(spec, images, self._workspace.registry, data=None)
                self._courses[key] = method.length(), method.idea_starts()
        steps, start = self._courses[key]
        if not (isinstance(start, int | float) and 0 <= start <= 1):
            raise UserError(f"{spec.name}'s idea_starts gives {start!r}. Return a fraction of the run, from 0 to 1.")
        return Entrant(planned, steps, start)


def _record(folder: RunFolder, stop: Stop | None, keep: Keep) -> None:
    def outdated() -> bool:
        record = folder.intact_record()
        return bool(record and record.status == "unfinished" and record.stopped != stop)

    if outdated():
        with locked(folder.path / ".lock", f"training run {folder.path.name}"):
            if outdated() and (record := folder.record()):
                if stop:
                    Checkpoints(folder.checkpoints).clear(but=1 if keep == "all" else 0)
                folder.write_record(replace(record, stopped=stop))
