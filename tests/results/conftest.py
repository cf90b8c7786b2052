import csv
import io
from dataclasses import replace

import pytest

from dgbench.dataset import Domain
from dgbench.plumbing.files import digest, to_json
from dgbench.protocols.schema import Protocol
from dgbench.results.records import (
    DatasetFacts,
    Environment,
    Evaluation,
    Model,
    RunRecord,
    Scores,
    StoredFile,
    Validation,
)
from dgbench.results.store import Store
from dgbench.spec import DomainSpec, Labels, MethodSpec, RunSpec

DOMAINS = ("north", "east", "south")
FILE = StoredFile("absent", "0")


def scores(accuracy):
    """The metrics differ by fixed amounts, so a test can tell which one it got."""
    return Scores(100, accuracy, accuracy - 1, accuracy - 2)


class Runs:
    """Writes records by hand, without weights or data."""

    def __init__(self, results):
        self.store = Store(results)

    def add(
        self, method, target, score, seed=0, *, val=80.0, last=None, status="finished", options=None, version="1",
        dataset="toy", domains=DOMAINS, sources=None, images=None, protocol=None, labels=None, notes=(),
        made=("cpu", "fp32"), **fields,
    ):  # fmt: skip
        """`score` is that of the selected weights on `target`, and `last` that of the last. `images` alters domains."""

        def domain(name):
            return DomainSpec(name, (images or {}).get(name, f"images of {name}"))

        sources = sources or [name for name in domains if name != target]
        if fields.get("trial"):
            fields.setdefault("searched", {"protocol.optimizer.lr": fields["trial"] / 8})
        named = {"dataset": dataset, "protocol": "quick", "overrides": protocol or {}} | (labels or {})
        spec = RunSpec(
            MethodSpec(method, version, options or {}), dataset, tuple(map(domain, sources)), tuple("abcde"),
            Protocol(**protocol or {}), "quick@1", None, seed, labels=Labels(**named), **fields,
        )  # fmt: skip
        facts = DatasetFacts(tuple(map(Domain, domains)), (10,) * len(sources))
        environment = Environment(made[0], "", made[1], 1, {}, earlier=made[2:])
        record = RunRecord(
            id=spec.id, spec=spec, status=status, dataset=facts, environment=environment, steps=10, notes=notes
        )
        if status == "finished":
            selected, final = (
                Model(f"{spec.id} at {step}", FILE, Validation(step, 1.0, dict.fromkeys(sources, scores(val))))
                for step in (5, 10)
            )
            record = replace(record, selected=selected, last=final)
        folder = self.store.folder(spec.id).path
        (folder / "evaluations").mkdir(parents=True, exist_ok=True)
        (folder / ("started.json" if status == "unfinished" else "run.json")).write_bytes(to_json(record))
        for weights, value in (("selected", score), ("last", last)):
            if value is not None:
                self.score(record, target, value, weights, domain=domain(target))
        return record

    def score(self, record, target, value, weights="selected", oracle=None, size=100, **fields):
        """`oracle` is the accuracy on the target's validation split and on the rest."""
        fields = {"domain": DomainSpec(target, f"images of {target}"), "split": "test", "dataset": "toy"} | fields
        if oracle:
            fields |= {"val_scores": scores(oracle[0]), "rest_scores": scores(oracle[1])}
        key, sha256 = digest([weights, repr(fields), size])[:16], getattr(record, weights).weights_sha256
        evaluation = Evaluation(
            key=key,
            run=record.id,
            weights_sha256=sha256,
            scores=replace(scores(value), images=size),
            predictions=FILE,
            **fields,
        )
        (self.store.folder(record.id).path / "evaluations" / f"{key}.json").write_bytes(to_json(evaluation))

    def row(self, method, *seeds, **fields):
        """For each seed, a score for each domain."""
        for seed, values in enumerate(seeds):
            for target, value in zip(fields.get("domains", DOMAINS), values, strict=True):
                self.add(method, target, value, seed, **fields)


@pytest.fixture
def runs(workspace):
    return Runs(workspace.results)


@pytest.fixture
def cells(cli):
    """`table`'s JSON records, by method and target."""

    def read(*arguments):
        records = cli("table", *arguments, "--format", "json").json
        found = {(record["method"], record["target"]): record for record in records}
        assert len(found) == len(records), "there is more than one table, or row of a method"
        return found

    return read


@pytest.fixture
def sheet(cli):
    """`table`'s CSV records."""
    return lambda *arguments: list(csv.DictReader(io.StringIO(cli("table", *arguments, "--format", "csv").out)))


@pytest.fixture
def grid(cli):
    """The lines of `table`'s Markdown tables, as lists of cells."""

    def read(*arguments):
        result = cli("table", *arguments)
        assert result.code == 0, result.err
        lines = [line for line in result.out.splitlines() if line.startswith("| ")]
        return [[cell.strip() for cell in line[1:-1].split("|")] for line in lines]

    return read
