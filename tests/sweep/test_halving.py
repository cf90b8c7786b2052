"""`sweep --halving`. The launchers' share of it is in test_launchers.py."""

import math
import shutil
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import pytest

from dgbench import Method, Workspace
from dgbench.results.store import Store
from dgbench.sweep import Local, Sweep, plan_sweep
from dgbench.sweep.halving import Entrant, Halving, replay
from dgbench.tabulation.select.cells import cell
from dgbench.tabulation.select.rules import Selector
from dgbench.tabulation.table import Trial
from support import make_method, write_plugin

SETTINGS = {"protocol.steps": 8, "protocol.validate_every": 2, "protocol.batch_size": 4, "protocol.image_size": 16}
FLAGS = ("--steps", 8, "--set", "protocol.validate_every=2", "--targets", "ink", "--workers", 0)


@pytest.fixture
def search(sweep_cli):
    def run(*flags, methods="bn", trials=6, code=0):
        result = sweep_cli(*FLAGS, "--methods", methods, "--trials", trials, *flags)
        assert result.code == code, result.err
        return result

    return run


@pytest.fixture
def trials(stored):
    """The runs that were trained, by the trial's number."""
    return lambda *results: {r.record.spec.trial: r for r in stored(*results).values() if r.record.spec.trains}


def stops(trials):
    return {number: run.record.stopped.step for number, run in trials.items() if run.record.stopped}


def weights(trials):
    finished = {number: run.record for number, run in trials.items() if run.record.selected}
    return {number: (r.selected.weights_sha256, r.last.weights_sha256) for number, r in finished.items()}


def by_hand(full):
    """Six trials of 8 steps, validated every 2: the rounds at steps 1 and 2 both fall on step 2, and leave 3 and 2."""
    accuracy = {number: run.folder.history(run.record).validations[0].mean() for number, run in full.items()}
    return dict.fromkeys(sorted(full, key=lambda number: (-accuracy[number], number))[2:], 2)


def test_survivors_have_the_weights_of_a_full_search_and_a_later_sweep_finishes_the_rest(
    search, trials, cli, tmp_path, workspace, monkeypatch
):
    search("--results", tmp_path / "full")
    full = trials(tmp_path / "full")
    assert "Halving takes about 50%" in search("--halving", "--dry-run").out and not trials()
    first = search("--halving")
    lost = stops(trials())
    assert lost == by_hand(full)
    assert weights(trials()) == {number: each for number, each in weights(full).items() if number not in lost}
    assert "from 6 trials with successive halving" in first.out and "left out" not in first.out
    assert len(list(workspace.results.glob("runs/*/checkpoints/*"))) == 4

    with monkeypatch.context() as patch:
        patch.setattr(Local, "run", lambda *arguments: pytest.fail("something was launched"))
        again = search("--halving")
    assert again.out == first.out and "6 done (4 of them stopped), 0 to do" in again.err

    # What the other commands make of a stopped trial.
    stopped = trials()[max(lost)].id
    assert len(cli("list", "runs", "--status", "stopped", "--json").json) == 4
    assert not cli("list", "runs", "--status", "unfinished", "--json").json
    assert "stopped at step 2, by halving" in cli("show", stopped).out
    assert [each["step"] for each in cli("show", stopped, "--json").json["validations"]] == [2]
    assert "without --halving" in cli("eval", stopped, "--target", "ink").err
    assert "--trials 6 --halving" in cli("table", "demo", "--explain", "bn:ink").out
    assert "Successive halving" in cli("table", "demo", "--format", "csv").out
    oracle = cli("table", "demo", "--select", "oracle").out
    assert "halving stopped trials" in oracle and "--trials 6 --select oracle" in oracle and "--halving" not in oracle
    assert cli("pack", "demo", "--output", tmp_path / "pack.zip").code == 0
    zipfile.ZipFile(tmp_path / "pack.zip").extractall(tmp_path / "unpacked")
    (readme,) = (tmp_path / "unpacked").rglob("README.md")
    assert "--halving" in readme.read_text()
    assert cli("table", "demo", "--results", readme.parent / "results").out == cli("table", "demo").out

    # One resumes from its checkpoint, and those that `clean` took start again.
    saved = shutil.copytree(trials()[max(lost)].folder.checkpoints, tmp_path / "saved")
    assert "Removed 4 files" in cli("clean", "--yes").out and stops(trials()) == lost
    shutil.copytree(saved, trials()[max(lost)].folder.checkpoints, dirs_exist_ok=True)
    assert "halving" not in search().out
    assert weights(trials()) == weights(full)
    assert "from step 2" in (workspace.results / "logs" / f"{stopped}.log").read_text()
    assert len(list(workspace.results.glob("runs/*/history-*"))) == 6

    # Runs that are further along than a round do not change it.
    plans = plan_sweep(Sweep("demo", "bn", trials=6, targets="ink", settings=SETTINGS), workspace)
    ((survivors, _),) = Halving(plans, workspace).survivors()
    assert {each.spec.trial for each in survivors} == full.keys() - lost.keys()


def test_combining_adapting_and_removing_weights_take_the_survivors(search, trials, stored, cli, workspace):
    result = search("--halving", "--combine", "ensemble", "--adapt", "adabn", "--keep-weights", "selected", trials=3)
    (combined,) = (run.record.spec for run in stored().values() if run.record.spec.made)
    assert {parent.spec.trial for parent in combined.made.parents} == weights(trials()).keys()
    assert len(combined.made.parents) == 2 and "halving=true" in result.out and "adabn" in result.out
    assert "--trials 3 --halving --combine ensemble" in cli("show", combined.id).out
    assert not list(workspace.results.glob("runs/*/checkpoints/*"))

    search(methods="ibn", trials=3)
    assert cli("table", "demo", "--methods", "bn,ibn").out.count("from full searches") == 1


def test_a_table_never_takes_the_best_of_what_is_left_of_a_search():
    def problem(*statuses):
        trials = [
            Trial(str(n), "ink", 0, n, {}, status, criterion=50, scored=True) for n, status in enumerate(statuses)
        ]
        trials = [replace(each, lost_among=3) if each.status == "stopped" else each for each in trials]
        return cell(trials, Selector().choose).seeds[0].problem

    assert not problem("stopped", "finished", "finished")
    assert problem("stopped", "finished") == "some of its trials are missing"
    assert problem("stopped", "finished", "unfinished") == "a run is unfinished"
    assert problem("stopped", "diverged", "diverged") == "a run is unfinished"


FAULTY = """
    from pathlib import Path

    @register("faulty")
    class Faulty(Method):
        @dataclass(frozen=True)
        class Options:
            x: float = option(0.5, search=Uniform(0, 1))

        def loss(self, batch):
            trouble = Path(__file__).with_name("trouble")
            kind = trouble.read_text()
            if kind == "raise" and self.options.x == 0.5 and self.trainer.step == 1:
                raise ValueError("a fault in the method")
            diverges = kind == "nan" and self.trainer.step == 5
            return super().loss(batch) * (float("nan") if diverges else 1)
"""


def test_a_search_waits_for_a_failed_trial_and_replaces_survivors_that_diverge(search, trials, tmp_path):
    plugin = write_plugin(tmp_path / "plugins", FAULTY)
    trouble = plugin.with_name("trouble")
    trouble.write_text("raise")
    failed = search("--halving", "--plugin", plugin, methods="faulty", trials=3, code=1)
    assert "1 of 3 runs failed" in failed.err and not stops(trials()) and not weights(trials())

    trouble.write_text("nan")
    result = search("--halving", "--plugin", plugin, methods="faulty", trials=3)
    assert [run.record.status for run in trials().values()] == ["diverged"] * 3
    assert "2 trials to the end" in result.err and "1 trial to the end" in result.err


def entrants(starts, steps=800, every=50):
    def plan(number):
        return SimpleNamespace(spec=SimpleNamespace(id=number, conditions=SimpleNamespace(validate_every=every)))

    return [Entrant(plan(number), steps, start) for number, start in enumerate(starts)]


@pytest.mark.parametrize(("steps", "every", "expected"), [(200, 50, 1550), (5001, 300, 36_903), (800, 50, 5200)])
def test_twenty_trials_take_under_two_fifths_of_the_steps(steps, every, expected):
    standing = replay(entrants([0] * 20, steps, every), lambda each, step: each.id)
    assert [each.id for each in standing.going] == [17, 18, 19]
    assert sum(standing.stopped.values()) + 3 * steps == expected < 0.4 * 20 * steps


def test_no_trial_is_judged_before_its_idea_has_had_an_eighth_of_the_rest():
    # The best trials are those that are numbered first.
    assert replay(entrants([0] * 8), lambda each, step: None).waiting == dict.fromkeys(range(8), 100)
    late = replay(entrants([0.5] * 8), lambda each, step: -each.id)
    assert late.stopped == {7: 450, 6: 450, 5: 450, 4: 450, 3: 500, 2: 500}
    mixed = replay(entrants([0, 0, 0, 0, 0.1, 0.24, 0.9]), lambda each, step: -each.id)
    assert mixed.stopped == {3: 100, 2: 100, 4: 200, 5: 400} and [each.id for each in mixed.going] == [0, 1, 6]
    assert not replay(entrants([1] * 8), lambda each, step: pytest.fail("it was judged")).stopped


def test_a_trial_is_judged_by_its_best_validation_since_its_idea_started(workspace):
    (plan,) = plan_sweep(Sweep("demo", "bn", targets="ink", settings=SETTINGS), workspace)
    values = {2: 90, 4: 60, 6: 50, 8: 99}
    curve = [SimpleNamespace(step=step, mean=lambda metric, step=step: values[step]) for step in values]
    record = SimpleNamespace(diverged_at=None)
    folder = SimpleNamespace(intact_record=lambda: record, history=lambda _: SimpleNamespace(validations=curve))

    def selecting(rule):
        return replace(plan, spec=replace(plan.spec, protocol=replace(plan.spec.protocol, select=rule)))

    assert Entrant(plan, 8, 0).merit(folder, 6) == 90
    assert Entrant(plan, 8, 0.25).merit(folder, 6) == 60
    assert Entrant(selecting("last"), 8, 0).merit(folder, 6) == 50
    assert Entrant(selecting("nll"), 8, 0).merit(folder, 6) == -50
    record.diverged_at = 7
    assert Entrant(plan, 8, 0).merit(folder, 6) == 90 and Entrant(plan, 8, 0).merit(folder, 8) == -math.inf


def test_methods_say_when_their_idea_starts(search):
    assert make_method("irm", anneal=0.3).idea_starts() == 0.3
    assert make_method("ib-irm", anneal=0.3, ib_anneal=0.6).idea_starts() == 0.6
    result = search("--halving", "--dry-run", methods="bn+swad")
    assert "stops no trial of bn+swad" in result.err and "Halving takes" not in result.out

    class Undeclared(Method):
        def selectable(self):
            return False

    plain = make_method("bn")
    assert plain.idea_starts() == 0 and Undeclared(plain.task, None, plain.backbone).idea_starts() == 1


def test_every_built_in_with_a_warm_up_declares_it():
    for plugin in Workspace().registry.all("methods"):
        late = any(word in name for name in vars(plugin.cls.Options()) for word in ("warmup", "anneal", "start"))
        assert not late or plugin.cls.idea_starts.__qualname__.split(".")[0] not in ("Method", "Wrapper"), plugin.name


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--trials", 2), "Add --trials with 3 or more"),
        (("--select", "oracle"), "must choose among them all"),
        (("--select", "leave-one-out"), "must choose among them all"),
        (("--force",), "leaves most trials incomplete"),
    ],
)
def test_what_halving_cannot_go_with_is_refused(search, flags, message, workspace):
    assert message in search("--halving", *flags, code=2).err and not Store(workspace.results).ids()
