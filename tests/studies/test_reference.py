"""The records that come with dgbench, and the page that is made from them."""

import re
from collections import Counter
from dataclasses import replace

import pytest

import dgbench
from dgbench import protocols
from dgbench.reference import FOLDER
from dgbench.results.store import Store
from dgbench.spec import scoped
from dgbench.studies.compare import Comparison, Line, Setting, Value, compare, with_drops
from dgbench.studies.loading import load_study
from dgbench.studies.outline import Reproduction, outline
from dgbench.sweep.rows import rows
from dgbench.tabulation.table import Cell
from reference import claims, page, queue
from reference.collect import collect, remove_outdated
from reference.waiting import bring_back, hold_back
from support import PETS, ROOT, TINY, tiny, write_images, write_plugin


def test_the_results_page_is_current():
    text = (ROOT / "docs/results.md").read_text("utf-8")
    assert page.rewritten(text, FOLDER) == text, "Run `python -m reference page`."


def test_the_records_are_of_todays_methods_and_protocols(workspace):
    runs = Store(FOLDER).runs()
    assert runs and {path.suffix for path in (FOLDER / "runs").rglob("*") if path.is_file()} == {".json"}
    for spec, run_id in ((run.record.spec, run.record.id) for run in runs):
        assert spec.id == run_id and spec.version == str(workspace.registry.get("methods", spec.name).version)
        assert spec.labels.protocol_version == protocols.load(spec.labels.protocol, spec.dataset).version


def test_a_new_install_prints_them_apart_from_the_users(cli, workspace):
    dgbench.run(tiny())
    shipped = cli("table", "pacs", "--reference", "--format", "json").json
    assert shipped and by_cell(shipped) == by_cell(cli("table", "pacs", "--results", FOLDER, "--format", "json").json)
    assert "reference runs, trained on" in cli("table", "pacs", "--reference").out
    assert cli("table", "demo", "--reference").out == cli("table", "pacs").out == ""
    assert cli("table", "pacs", "--reference", "--results", workspace.results).code == 2


def by_cell(records):
    return {(r["conditions"], r["method"], r["variant"], r["target"]): r["mean"] for r in records}


def test_collecting_copies_small_records_that_others_can_repeat(workspace, tmp_path, cli, caplog):
    kept = dgbench.run(tiny())[0]
    dgbench.run(
        tiny(dataset=str(write_images(tmp_path / "own")), target="west", settings={"protocol.backbone": "small"})
    )
    assert (
        collect(workspace.results, tmp_path / "copy") == [kept.run] and "files that others do not have" in caplog.text
    )
    assert {path.suffix for path in (tmp_path / "copy").rglob("*") if path.is_file()} == {".json"}
    assert cli("table", "demo", "--results", tmp_path / "copy").out == cli("table", "demo").out


def test_a_further_seed_waits_until_it_has_every_target_and_is_not_trained_again(workspace, tmp_path, monkeypatch):
    shipped, waiting, small = tmp_path / "shipped", tmp_path / "waiting", {"protocol.image_size": 8}

    def added(*runs):
        ids = [dgbench.run(tiny(name, small, target=target, seed=seed))[0].run for name, target, seed in runs]
        bring_back(shipped, waiting)
        collect(workspace.results, shipped)
        return ids, hold_back(shipped, waiting)

    ids, held = added(("bn", "ink", 0), ("bn", "neon", 0), ("ibn", "ink", 0), ("bn", "ink", 1))
    assert held == Store(waiting).ids() == ids[3:] and Store(shipped).ids() == sorted(ids[:3])
    monkeypatch.setattr(queue, "WAITING", waiting)
    entry, new = queue.QueuedSweep("bn", "demo", "quick", 2, TINY | small), dgbench.Workspace(results=tmp_path / "new")
    assert Counter(plan.spec.seed for plan, _ in queue.missing([entry], shipped, new, "bf16")) == {0: 2, 1: 3}

    assert added(("bn", "neon", 1))[1] == Store(waiting).ids() == [] and len(Store(shipped).ids()) == 5


@pytest.mark.parametrize(("published", "whole"), [(10, True), (11, False)])
def test_only_a_miscount_makes_a_copy_incomplete(workspace, tmp_path, cli, published, whole):
    write_images(workspace.data / "pets", domains=("north", "south"))
    write_images(workspace.data / "pets", domains=("west",), classes=("cat",), seed=1)
    plugin = write_plugin(tmp_path, PETS.replace('Domain("west")', f'Domain("west", images={published})'))
    study = tmp_path / "mine.toml"
    study.write_text(
        'protocol = "quick"\n[[parts]]\ndataset = "pets"\ncolumns = ["west"]\nrows = [{ method = "bn" }]\n'
        "set = { protocol.steps = 2, protocol.batch_size = 4 }\n"
    )
    (cell,) = cli("reproduce", study, "--workers", 0, "--plugin", plugin, "--json").json
    assert "west has no images of 1 class" in cell["notes"] and cell["paper_setting"] == whole

    (stored,) = Store(workspace.results).runs()  # as if the data set were built in
    spec = replace(stored.record.spec, labels=replace(stored.record.spec.labels, plugin_paths=()))
    stored.folder.write_record(replace(stored.record, spec=spec))
    assert len(collect(workspace.results, tmp_path / "copy")) == whole


def test_the_queue_trains_what_is_not_shipped_in_its_seeds_precision(workspace, tmp_path, caplog):
    shipped, elsewhere = tmp_path / "shipped", dgbench.Workspace(results=tmp_path / "elsewhere")
    entry = queue.QueuedSweep("bn,dson", dataset="demo", protocol="quick", seeds=3, set=TINY, branches=("dson",))
    for method, seed, precision in (("bn", 0, "fp32"), ("dson", 0, "fp32"), ("bn", 1, "bf16")):
        dgbench.run(tiny(method, seed=seed), elsewhere, dgbench.Runtime("cpu", precision=precision))
    assert len(collect(elsewhere.results, shipped)) == 3 and collect(elsewhere.results, shipped) == []

    def missing(fastest):
        found = queue.missing([queue.QueuedSweep("bn"), entry], shipped, workspace, fastest)
        return Counter((plan.spec.seed, precision) for plan, precision in found)

    # Seed 0's dson on ink is shipped without its branches, so only its bn is done.
    assert missing("bf16") == {(0, "fp32"): 7, (1, "bf16"): 7, (2, "bf16"): 8}
    assert "Skipped bn on pacs" in caplog.text and "begun in bf16" not in caplog.text
    assert missing("fp32") == {(0, "fp32"): 7, (2, "fp32"): 8} and "seed 1 of bn,dson on demo" in caplog.text


def test_what_the_queue_has_trained_is_whole_once_it_is_shipped(workspace, tmp_path):
    entries = [queue.QueuedSweep("dson", dataset="demo", protocol="quick", set=TINY, branches=("dson",))]
    queue.train(entries, tmp_path / "shipped", workspace, dgbench.Runtime("cpu", precision="fp32"))
    assert len(collect(workspace.results, tmp_path / "shipped")) == 4
    assert not list(queue.missing(entries, tmp_path / "shipped", dgbench.Workspace(results=tmp_path / "new"), "fp32"))


def test_entries_of_the_queue_can_be_chosen_by_number():
    whole = queue.entries()
    assert queue.entries(numbers=(4, 1)) == [whole[3], whole[0]]
    for number in (0, len(whole) + 1):
        with pytest.raises(dgbench.UserError, match=f"no entry {number}. Give a number from 1 to {len(whole)}"):
            queue.entries(numbers=(number,))


def test_the_queue_names_only_what_exists(workspace):
    for entry in queue.entries():
        assert rows(entry.methods, entry.set, {}, workspace.registry)
        protocols.resolve(protocols.load(entry.protocol, entry.dataset), scoped(entry.set, "protocol"), frozenset())


def test_a_raised_version_removes_just_its_runs(tmp_path):
    runs = Store(FOLDER).runs()[:3]
    specs = [run.record.spec for run in runs]
    specs[1] = replace(specs[1], method=replace(specs[1].method, version="0"))
    specs[2] = replace(specs[2], protocol_base=f"{specs[2].labels.protocol}@0")
    for run, spec in zip(runs, specs, strict=True):
        Store(tmp_path).folder(run.record.id).write_record(replace(run.record, spec=spec))
    assert remove_outdated(tmp_path) == [run.record.id for run in runs[1:]]
    assert Store(tmp_path).ids() == [runs[0].record.id]


def comparison(study, *rows, columns=("average",), published=None):
    """Each row is its seeds' values, for every column."""
    loaded = load_study(study)

    def line(row, values):
        cell = Cell(dict(enumerate(values)), sum(values) / len(values)) if values else Cell()
        return Line(row, dict.fromkeys(columns, Value(cell, published)))

    lines = [line(row, values) for row, values in zip(loaded.parts[0].rows, rows, strict=True)]
    return Comparison(loaded, loaded.parts[0], Setting(None, (), {}), columns, lines)


@pytest.mark.parametrize(
    ("ibn", "sn", "dson", "verdict"),
    [
        ([70], [71], [73], "weakly supported: +2.0 against sn (1 seed)"),
        ([70], [74], [73], "weakly contradicted: -1.0 against sn (1 seed)"),
        ([], [71], [73], "None"),
        ([], [74], [73], "weakly contradicted: -1.0 against sn (1 seed)"),
        # The gaps 4, 5 and 6 have the standard error 0.577, and t is 4.303.
        ([60, 60, 60], [70, 70, 70], [74, 75, 76], "supported: +5.0 against sn (3 seeds, +2.5 to +7.5)"),
        ([60], [70, 70, 70], [74, 75, 76], "weakly supported: +5.0 against sn (3 seeds, +2.5 to +7.5)"),
        ([60, 60, 60], [80, 80, 80], [74, 75, 76], "contradicted: -5.0 against sn (3 seeds, -7.5 to -2.5)"),
        ([60, 60, 60], [74, 74, 74], [74, 75, 76], "weakly supported: +1.0 against sn (3 seeds, -1.5 to +3.5)"),
    ],
)
def test_a_lead_needs_every_rival_and_an_interval_to_be_firm(ibn, sn, dson, verdict):
    assert str(claims.leads("dson", "ibn", "sn")(comparison("dson-table4", [], ibn, [], sn, dson))) == verdict


def test_a_published_value_is_tested_only_at_the_papers_setting():
    near, far = (comparison("dson-table8", [], [value], published=85.11) for value in (82.2, 88.2))
    test = claims.reaches("Domain-specific")
    assert (test(near).holds, test(far).holds) == (True, False)
    assert test(replace(near, setting=Setting(None, (), {}, ("steps=2",)))).holds is None


def test_a_claim_is_judged_at_the_largest_setting_that_has_all_its_runs():
    claim = claims.Claim("DSON beats BN", "dson-table4", claims.leads("dson", "bn"))
    dson = ([], [], [82], [60])  # the second setting has bn, but dson's average lacks a target
    parts = [{1: comparison("dson-table4", [70], [], [], [], values)} for values in dson]
    scaled = list(zip(page.SCALES, [{}, *parts[1:]], strict=True))
    assert page.verdict(claim, scaled) == ("`short`", "weakly supported: +12.0 against bn (1 seed)")
    assert page.verdict(claim, scaled[:2]) is None


def test_the_page_has_no_cell_without_a_run():
    scores = (ROOT / "docs/results.md").read_text("utf-8").partition("## The papers' claims")[2]
    assert "| ours " in scores and not re.search(r"\| +- \|", scores)


def test_every_claim_is_decided_by_its_study_and_untested_without_runs(workspace):
    spec = Store(FOLDER).runs()[0].record.spec
    for claim in claims.CLAIMS:
        study, outlines = outline(Reproduction(claim.study), workspace)
        empty = with_drops([compare(study, o.part, Setting(spec, o.domains, {}), []) for o in outlines])[claim.part - 1]
        full = [
            replace(line, values=dict.fromkeys(line.values, Value(Cell({0: 50.0}, 50.0), 50.0))) for line in empty.lines
        ]
        assert claim.test(empty) is None and claim.test(replace(empty, lines=full)), claim.says
