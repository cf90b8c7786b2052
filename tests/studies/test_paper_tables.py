"""`dgbench table STUDY`: a study file as the paper's table, from the records alone."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import dgbench
from dgbench.results.store import Store
from support import PETS, TINY, subprocess_environment, tiny, write_images, write_plugin

SET = "set = { protocol.steps = 6, protocol.batch_size = 4, protocol.validate_every = 3 }"
MINE = """
    @register("mine", title="My idea")
    class Mine(Method):
        @dataclass(frozen=True)
        class Options:
            weight: float = option(1.0, min=0, search=LogUniform(0.1, 10))

        def loss(self, batch):
            return self.options.weight * torch.nn.functional.cross_entropy(self.predict(batch.images), batch.labels)
"""


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(rows, head='layout = "paper"', part='dataset = "demo"\ncolumns = ["neon", "I"]', settings=SET):
        Path("paper.toml").write_text(f"{head}\n[[parts]]\n{part}\n{settings}\nrows = [{rows}]\n")
        return "paper.toml"

    return write


def scored(workspace, method, seed=0, settings=None, **accuracies):
    """Train, and put known scores in place of the real ones."""
    for target, accuracy in accuracies.items():
        (outcome,) = dgbench.run(tiny(method, settings, target=target, seed=seed), workspace)
        known = replace(outcome.evaluation, scores=replace(outcome.evaluation.scores, accuracy=accuracy))
        Store(workspace.results).folder(outcome.run).write_evaluation(known)


def body(latex):
    """The lines between the header and the notes, without footnote marks."""
    lines = latex.partition("\\midrule\n")[2].partition("\\bottomrule")[0]
    return re.sub(r"\\textsuperscript\{[a-z,]+\}", "", lines).splitlines()


def test_the_rows_are_the_files_and_a_published_one_is_never_bold(study, workspace, cli):
    scored(workspace, "bn", neon=50.0, ink=60.0)
    scored(workspace, "coral", neon=70.0, ink=40.0)
    scored(workspace, "dson", neon=60.0, ink=64.0)
    file = study(
        r"""{ method = "DSON", latex = '[\emph{Ours}]', group = "a" },
        { label = "Theirs & co", cite = "x2020, y:2021", published = [99.25, "-"], average = 98.5, group = "a" },
        { method = "erm", label = "100% plain" }, { method = "coral" }"""
    )
    text = cli("table", file, "--format", "latex", "--baseline", "100% plain").out
    assert "Method & Neon & Ink & Avg. & Gain" in text
    assert body(text) == [
        r"{[\emph{Ours}]} & \underline{60.0} & \textbf{64.0} & \textbf{62.0} & +7.0 \\",
        r"Theirs \& co~\cite{x2020,y:2021} & 99.25 &  & 98.50 &  \\",
        r"\midrule",
        r"100\% plain & 50.0 & \underline{60.0} & \underline{55.0} &  \\",
        r"CORAL & \textbf{70.0} & 40.0 & \underline{55.0} & +0.0 \\",
    ]
    markdown = cli("table", file).out
    (mark,) = re.findall(r"Theirs \\& co (\[\w\])", markdown)
    assert f"{mark} This row is copied from its paper" in markdown and "emph" not in markdown and "| DSON" in markdown
    quoted = [r for r in cli("table", file, "--format", "json").json if r["method"] is None]
    assert [(r["mean"], r["published"]) for r in quoted] == [(None, 99.25), (None, None), (None, 98.5)]


@pytest.mark.parametrize("head", ['layout = "paper"', ""])
def test_the_flags_for_latex_work_in_both_layouts(study, workspace, cli, head):
    scored(workspace, "coral", neon=70.126, ink=40.0)
    scored(workspace, "dson", neon=60.0, ink=64.0)
    file = study('{ method = "coral", group = "a" }, { method = "dson", cite = "my-key" }', head)
    bare = cli("table", file, "--bare", "--decimals", 2, "--bib", "rows.bib").out
    (key,) = re.findall(r"@\w+\{(.*?),", Path("rows.bib").read_text())
    first, rule, second = body(bare)
    assert rf"\cite{{{key}}}" in first and "70.13" in first and rule == r"\midrule" and r"\cite{my-key}" in second
    assert r"\caption" not in bare and r"\footnotesize The data is synthetic." in bare
    assert r"\label{tab:a}" in cli("table", file, "--label", "tab:a").out
    assert cli("table", file, "--baseline", "coral").code == (0 if head else 2)
    assert cli("table", file, "--baseline", "sn").code == 2


def test_without_a_layout_it_is_what_reproduce_prints(study, cli):
    rows = '{ method = "erm", published = [1, 2] }, { label = "Theirs", published = [3, 4] }, { method = "dson" }'
    file = study(rows, head="", settings=SET.replace("{", "{ shared = true,"))
    trained = cli("reproduce", file, "--workers", 0).out
    assert "| difference" in trained and re.search(r"Theirs +\| published +\| +3.0 \| +4.0", trained)
    assert cli("table", file).out == trained and "DSON (shared=true)" in trained


def test_it_needs_no_data_no_plugin_and_no_torch(study, cli, tmp_path):
    plugin = write_plugin(tmp_path / "code", MINE + PETS)
    write_images(tmp_path / "data/pets")
    small = SET.replace("{", '{ protocol.backbone = "small", protocol.image_size = 16,')
    file = study(
        '{ method = "mine[weight=1]" }, { method = "mine[weight=.5]" }', part='dataset = "pets"', settings=small
    )
    trained = cli("reproduce", file, "--workers", 0, "--plugin", plugin)
    assert trained.code == 0 and "My idea (weight=0.5)" in trained.out, trained.err
    shutil.rmtree(tmp_path / "code")
    shutil.rmtree(tmp_path / "data")
    script = "import sys, atexit; from dgbench.cli import main; atexit.register(lambda: print('torch' in sys.modules))"
    command = [sys.executable, "-c", f"{script}; main()", "table", file]
    printed = subprocess.run(command, env=subprocess_environment(), capture_output=True, text=True)
    assert printed.stdout == f"{trained.out}False\n", printed.stderr


def test_a_method_that_reads_the_target_is_not_ranked_with_the_others(study, workspace, cli, tmp_path):
    plugin = write_plugin(tmp_path, MINE.replace("(Method):", "(Method):\n        adapts = True\n"))
    scored(workspace.with_plugins(plugin), "mine", ink=99.0)
    scored(workspace, "bn", ink=50.0)
    scored(workspace, "dson", ink=60.0)
    rows = '{ method = "bn" }, { method = "mine" }, { method = "dson" }'
    _, plain, adapted = cli("table", study(rows, part='dataset = "demo"\ncolumns = ["ink"]')).out.split("| Method")
    assert "**60.0**" in plain and "99.0" not in plain and "99.0" in adapted and "without labels" in adapted


def test_a_study_whose_runs_all_fail_is_still_printed(study, cli, tmp_path):
    broken = MINE.replace("        def loss", "        def __init__(self, *_):\n            1 / 0\n\n        def loss")
    file = study('{ method = "mine" }', part='dataset = "demo"\ncolumns = ["ink"]')
    result = cli("reproduce", file, "--workers", 0, "--plugin", write_plugin(tmp_path, broken))
    assert result.code == 1 and "| Method" in result.out


def test_runs_of_other_conditions_stay_out(study, workspace, cli):
    scored(workspace, "bn", ink=60.0)
    for seed, settings in enumerate(({"protocol.steps": 3}, {"freeze": "all"}, {"protocol.label_noise": 0.2}), 1):
        scored(workspace, "bn", seed, settings, ink=10.0)
    file = study('{ method = "bn" }, { method = "dson" }', part='dataset = "demo"\ncolumns = ["ink"]')
    result = cli("table", file, "--format", "json")
    assert [(r["mean"], r["n"]) for r in result.json] == [(60.0, 1), (None, 0)] and "dson has no runs" in result.err
    empty = cli("table", file, "--protocol", "short")
    assert (empty.code, empty.out) == (0, "") and "dgbench reproduce paper.toml --protocol short" in empty.err
    assert "name their data set in place of the study" in empty.err


def test_a_row_shows_one_version_of_an_edited_plugin(study, cli, tmp_path):
    plugins = [write_plugin(tmp_path / name, f"{MINE}\n    # {name}") for name in ("first", "second")]
    for plugin, accuracy in zip(plugins, (11.0, 22.0), strict=True):
        scored(dgbench.Workspace(plugins=plugin), "mine", ink=accuracy)
    store = Store(tmp_path / "results")
    for run in store.runs():
        run.folder.write_record(replace(run.record, written=f"20{run.evaluations[0].scores.accuracy}"))
    file = study('{ method = "mine" }', part='dataset = "demo"\ncolumns = ["ink"]')
    newest, loaded = (cli("table", file, "--format", "json", *flags) for flags in ([], ["--plugin", plugins[0]]))
    assert (newest.json[0]["mean"], loaded.json[0]["mean"]) == (22.0, 11.0) and "2 versions" in newest.err


def test_trials_are_trained_and_chosen_as_in_a_sweep(study, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DGBENCH_PLUGINS", str(write_plugin(tmp_path, MINE)))
    part = 'dataset = "demo"\ncolumns = ["ink"]'
    file = study('{ method = "mine" }, { method = "bn", trials = 1 }', 'layout = "paper"\ntrials = 3', part)
    assert cli("reproduce", file, "--dry-run", "--json").json["runs"] == 4
    trained = cli("reproduce", file, "--workers", 0, "--json").json
    flags = [word for key, value in TINY.items() for word in ("--set", f"{key}={value}")]
    assert "3 done, 0 to do" in cli("sweep", "demo", "--methods", "mine", "--trials", 3, "--targets", "I", *flags).err
    runs = [run for run in Store(tmp_path / "results").runs() if run.record.spec.name == "mine"]
    runs.sort(key=lambda run: run.record.spec.trial)
    assert trained[0]["runs"].split() and set(trained[0]["runs"].split()) == {run.id for run in runs}
    # Trial 1 validates best, and trial 2 is best on the target.
    for run, (validation, target) in zip(runs, [(10.0, 1.0), (90.0, 2.0), (50.0, 3.0)], strict=True):
        model, (evaluation, *_) = run.record.selected, run.target_evaluations(run.record.selected)
        sources = {name: replace(scores, accuracy=validation) for name, scores in model.validation.sources.items()}
        model = replace(model, validation=replace(model.validation, sources=sources))
        run.folder.write_record(replace(run.record, selected=model))
        run.folder.write_evaluation(replace(evaluation, scores=replace(evaluation.scores, accuracy=target)))
    for command in ("table", "reproduce"):
        assert cli(command, file, "--format", "json").json[0]["mean"] == 2.0
    (first,) = cli("table", study('{ method = "mine" }', "", part), "--format", "json").json
    assert first["mean"] == 1.0 and "which are trial 0" in first["notes"]
    (more,) = cli("table", study('{ method = "mine" }', "trials = 5", part), "--format", "json").json
    assert "asks for 5 trials, and this method has had 3" in more["notes"]


@pytest.mark.parametrize(
    ("rows", "head", "words"),
    [
        ('{ method = "bn" }, { published = [1, 2] }', "", "row 2: A row with only published values needs a `label`"),
        ('{ label = "A", published = [1, 2] }', "", "no row has a method"),
        ('{ method = "bn", cite = "a}b" }', "", "Write BibTeX keys"),
        ('{ method = "bn" }', 'layout = "wide"', "Write comparison or paper"),
        ('{ method = "bn" }', "trials = 0", "'trials'"),
        ('{ method = "dson", branch = "chalk" }', 'layout = "paper"', "ranks the rows"),
    ],
)
def test_a_mistake_is_named(study, cli, rows, head, words):
    result = cli("table", study(rows, head))
    assert result.code == 2 and words in result.err


def test_flags_that_a_study_would_ignore_are_refused(study, cli):
    for flags in (["--metric", "macro-f1"], ["--select", "oracle"], ["--published"], ["demo"]):
        assert "A study says what its table shows" in cli("table", study('{ method = "bn" }'), *flags).err


def test_a_new_study_works_with_its_example_row(study, cli):
    assert cli("new", "study", "my-paper").out == "my-paper.toml\n"
    assert "exists already" in cli("new", "study", "my-paper").err
    path = Path("my-paper.toml")
    path.write_text(re.sub(r"^# (?=\[\[|\w+ = )", "", path.read_text(), flags=re.MULTILINE))
    assert "their2020key" in path.read_text() and cli("reproduce", path, "--dry-run", "--json").json["runs"] == 12
