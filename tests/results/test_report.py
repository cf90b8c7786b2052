"""`dgbench report`: its numbers against independent computations, and the page in a real browser."""

import base64
import csv
import io
import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import scipy.stats
import torch
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from PIL import Image
from sklearn.metrics import confusion_matrix, recall_score

import dgbench
from dgbench.figures import curves
from dgbench.plumbing.files import to_json
from dgbench.results.predictions import Predictions
from dgbench.results.records import History
from dgbench.results.store import Store
from dgbench.spec import DomainSpec
from dgbench.tools.report.predictions import confident_mistakes
from support import TINY, subprocess_environment, write_images

TARGET = "<script>alert(1)<b>$x$"
DOMAINS = ("=1+1", "東京 \"q\" 'r' &amp;", TARGET)
CLASSES = ("$\\frac$", "<img src=x onerror=alert(2)>", "@кот\"'")
DATASET = "<i>{{7*7}}"
SETTINGS = TINY | {"protocol.backbone": "small", "protocol.weights": "none", "protocol.image_size": 32}
BROWSER_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    images = write_images(root / DATASET, DOMAINS, CLASSES)
    write_images(images, [TARGET], ["only here"], count=2, seed=1)
    workspace, ids = dgbench.Workspace(root / "data", root / "results"), {}
    for method, seed in (("bn", 0), ("bn", 1), ("dson", 0), ("dson", 1), ("fusion", 0)):
        request = dgbench.Request(method, str(images), target=[TARGET], seed=seed, settings=SETTINGS)
        ids[method, seed] = dgbench.run(request, workspace)[0].run
    return root, ids


@pytest.fixture
def ids(original):
    return original[1]


@pytest.fixture
def images(original, tmp_path, workspace):
    """A copy of the data that has moved since training, with its results in the test's workspace."""
    shutil.copytree(original[0] / "results", workspace.results)
    return shutil.copytree(original[0] / DATASET, tmp_path / DATASET)


@pytest.fixture
def report(cli, tmp_path):
    def write(*arguments):
        result = cli("report", *arguments, "--output", tmp_path / "report.html")
        assert result.code == 0, result.err
        return BeautifulSoup((tmp_path / "report.html").read_text(encoding="utf-8"), "html.parser")

    return write


def texts(element, selector):
    return [found.get_text(" ", strip=True) for found in element.select(selector)]


TITLES = {"bn": "ERM", "dson": "DSON", "fusion": "BSF", "coral": "CORAL"}


def body_of(table):
    return {line.th.text: texts(line, "td") for line in table.select("tbody tr")}


def details(page, method, target=TARGET):
    return next(cell for cell in page.select(".cell") if cell.h4.text == f"{TITLES[method]} on {target}")


def stored(workspace, run):
    """The ids, class names and logits of the selected weights, read as the manual describes them."""
    folder = workspace.results / "runs" / run
    weights = json.loads((folder / "run.json").read_text())["selected"]["weights_sha256"]
    records = [json.loads(path.read_text()) for path in folder.glob("evaluations/*.json")]
    (record,) = (record for record in records if record["weights_sha256"] == weights)
    tensors = safetensors.numpy.load_file(folder / record["predictions"]["name"])
    names = json.loads(tensors["ids"].tobytes())
    return names, [name.split("/")[1] for name in names], torch.tensor(tensors["logits"]).double()


def test_confusion_and_recall_are_scikit_learns(images, ids, report, workspace):
    page, order = report(images), [*sorted(CLASSES), "only here"]
    for column, (method, seeds) in enumerate({"bn": 2, "dson": 2, "fusion": 1}.items()):
        truths, guesses = [], []
        for _, labels, logits in (stored(workspace, ids[method, seed]) for seed in range(seeds)):
            truths, guesses = truths + labels, guesses + [order[number] for number in logits.argmax(1)]
        expected = confusion_matrix(truths, guesses, labels=order)
        assert not (expected == expected.T).all()
        table = details(page, method).select_one(".confusion table")
        assert texts(table, "thead th") == order
        assert body_of(table) == dict(zip(order, expected.astype(str).tolist(), strict=True))
        shown = [float(line[column]) for line in body_of(page.select_one(".recall")).values()]
        assert shown == pytest.approx(100 * recall_score(truths, guesses, labels=order, average=None), abs=0.51)


def test_mistakes_are_the_most_confident_and_show_their_own_images(images, ids, report, workspace):
    surest = {}
    for names, labels, logits in (stored(workspace, ids["bn", seed]) for seed in (0, 1)):
        for name, label, probabilities in zip(names, labels, logits.softmax(1), strict=True):
            if (guess := sorted(CLASSES)[probabilities.argmax()]) != label:
                surest[name] = max(surest.get(name, (0,)), (100 * probabilities.max().item(), name, label, guess))
    assert len(surest) > 8
    items = details(report(images), "bn").select(".mistakes li")
    expected = [[label, guess, f"{p:.1f}", name] for p, name, label, guess in sorted(surest.values())[::-1][:8]]
    assert [[part.text for part in item.select(".label, .guess, .confidence, .image")] for item in items] == expected

    def pixels(file):
        return np.asarray(Image.open(file).resize((32, 32)), float)

    files = {path.relative_to(images).as_posix(): pixels(path) for path in (images / TARGET).rglob("*.png")}
    for item, (*_, name) in zip(items, expected, strict=True):
        thumbnail = pixels(io.BytesIO(base64.b64decode(item.img["src"].partition(",")[2])))
        assert min(files, key=lambda file: abs(files[file] - thumbnail).mean()) == name


def test_mistakes_keep_their_order_where_probabilities_round_to_one():
    logits = np.array([[0, 50], [0, 90], [0, 70], [9, 0], [-np.inf, 1]], np.float32)
    predictions = Predictions(list("abcde"), np.zeros(5, int), logits, ["x", "y"])
    assert [mistake.image for mistake in confident_mistakes({0: predictions}, 8)] == list("ebca")
    assert confident_mistakes({0: replace(predictions, labels=logits.argmax(1))}, 8) == []


def test_mixture_weights_assignments_and_commands_are_the_runs(images, ids, report, cli):
    page = report(images)
    tables = {figure.figcaption.text: figure for figure in page.select(".sources")}

    def diagnostics(*run):
        return cli("eval", ids[run], "--json").json["diagnostics"]

    weights = [np.mean([diagnostics("dson", s)["mixture_weights"][name] for s in (0, 1)]) for name in DOMAINS[:2]]
    for title, values in (
        ("Mixture weights of DSON", weights),
        ("Assignments of BSF", diagnostics("fusion", 0)["assignments"]),
    ):
        assert texts(tables[title], "thead th") == list(DOMAINS[:2])
        assert body_of(tables[title]) == {TARGET: [f"{value:.3f}" for value in values]}
    words = shlex.split(texts(details(page, "dson"), ".commands code")[1])
    again = cli(*words[1:], "--json").json
    assert (again["run"], again["resumed_from"]) == (ids["dson", 1], 6)


def test_the_answers_command_trains_on_every_site_where_the_data_is_now(images, report, cli):
    (command,) = report(images).select("#answer .commands code")
    planned = cli(*shlex.split(command.text)[1:], "--dry-run", "--json").json
    assert (planned["method"], planned["sources"], planned["targets"]) == ("bn", sorted(DOMAINS), [])
    assert str(images) in shlex.split(command.text)


def test_the_table_has_students_intervals_and_the_chosen_metric(runs, report):
    seeds = np.array([[60, 70, 80], [64, 71, 85], [62, 75, 81]])
    runs.row("bn", *seeds.tolist())
    runs.row("adv", *(seeds + np.array([[9], [10], [10.5]])).tolist())
    page = report("toy", "--metric", "macro-f1")
    expected = []
    for values in (*(seeds - 2).T, (seeds - 2).mean(1)):
        low, high = scipy.stats.ttest_1samp(values, 0).confidence_interval()
        expected.append(f"{values.mean():.1f} ± {scipy.stats.sem(values):.1f} {low:.1f} to {high:.1f}")
    assert body_of(page.select_one(".scores"))["ERM baseline"] == [*expected, ""]
    assert body_of(page.select_one(".scores"))["adv"][-1] == "+9.8*"
    assert texts(page, ".differences text").count("+9.8") == 4
    assert "may be chance" not in page.text
    assert texts(report("toy", "--baseline", "adv"), ".differences text").count("−9.8") == 4


def test_the_small_records_are_enough(images, report, workspace):
    whole = report(images)
    assert not whole.select(".omissions") and whole.select(".curves svg") and whole.select(".trust svg")
    for path in [*workspace.results.rglob("*.safetensors"), *workspace.results.rglob("history-*")][1:]:
        path.unlink()
    page = report(images)
    for kept in (".scores", ".differences text", ".recall", ".sources", ".commands"):
        assert texts(page, kept) == texts(whole, kept) != []
    assert not page.select(".curves")
    assert "Learning curves of 5 runs are left out: the history file is missing or damaged." in page.text
    assert "the file of logits is missing" in page.select_one(".omissions").text


def test_one_damaged_file_costs_only_its_seed(images, ids, report, workspace):
    for path in (workspace.results / "runs" / ids["bn", 0]).glob("evaluations/*.safetensors"):
        path.write_bytes(path.read_bytes()[:-1] + b"x")
    page = report(images)
    assert "Confidence, confusion matrices and mistakes of 1 run are left out" in page.text
    assert sum(map(int, texts(details(page, "bn"), ".confusion tbody td"))) == 32


def test_thumbnails_need_the_very_images_and_can_be_refused(images, original, report, workspace):
    assert not report(images, "--no-thumbnails").select("img, .omissions")
    for record in workspace.results.glob("runs/*/run.json"):
        record.write_text(record.read_text().replace(str(original[0]), str(images.parent)))
    write_images(images, [TARGET], CLASSES, seed=5)
    changed = report(images)
    assert not changed.select("img") and "no longer those that were scored" in changed.text
    shutil.rmtree(images)
    gone = report(DATASET)
    assert not gone.select("img") and len(gone.select(".mistakes li")) > 8
    assert "Thumbnails of 5 runs are left out: There is no folder" in gone.text


def test_an_adapted_table_shows_the_adapted_predictions(images, ids, report, cli):
    accuracies = [cli("eval", ids["fusion", 0], "--json", *how).json for how in ([], ["--adapt", "adabn"])]
    assert accuracies[0]["target_accuracy"] != accuracies[1]["target_accuracy"]
    for section, outcome in zip(report(images).select("section"), accuracies, strict=True):
        matrix = np.array(list(body_of(details(section, "fusion").select_one(".confusion")).values()), int)
        assert 100 * matrix.trace() / matrix.sum() == pytest.approx(outcome["target_accuracy"])
        assert ("reads the target's images" in texts(section, ".badge")) == outcome["reads_target"]


def test_many_classes_give_a_picture_and_the_commonest_confusions(runs, report):
    record, classes = runs.add("bn", "south", 50), [f"c{number}" for number in range(40)]
    labels = np.repeat(np.arange(40), 10)
    guesses = labels.copy()
    guesses[30:37], guesses[390:392] = 21, 0
    ids = np.frombuffer(json.dumps(list(map(str, range(400)))).encode(), np.uint8)
    tensors = {"ids": ids, "labels": labels, "logits": np.eye(40, dtype=np.float32)[guesses]}
    folder = runs.store.folder(record.id)
    file = folder.write_file(
        "logits", ".safetensors", safetensors.numpy.save(tensors, {"classes": json.dumps(classes)})
    )
    folder.write_evaluation(replace(folder.evaluations()[0], predictions=file))
    page = report("toy")
    assert "the plugin of toy is not loaded" in page.select_one(".omissions").text
    assert texts(page, ".pairs td") == ["c3", "c21", "7", "70%", "c39", "c0", "2", "20%"]
    picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(page.select_one(".matrix")["src"].partition(",")[2]))))
    assert np.array_equal((picture < 255).any(2), confusion_matrix(labels, guesses) > 0)


def test_diverged_and_unfinished_runs_are_shown_as_such(runs, report):
    runs.row("bn", [1, 2, 3], [2, 3, 4])
    runs.add("irm", "north", 5)
    runs.add("irm", "east", None, status="unfinished")
    record = runs.add("irm", "north", None, seed=1, status="diverged")
    folder = runs.store.folder(record.id)
    history = folder.write_file("history", ".json", to_json(History([2.0, 1e5, 3e38])))
    folder.write_record(replace(record, history=history, diverged_at=4))
    page = report("toy")
    assert texts(page, ".scores .lost")[0] == "5.0" and "1 of 2 seeds (1 diverged)." in page.text
    assert "Any of these differences may be chance" in page.text
    assert texts(page, ".runs .badge") == ["diverged", "a run is unfinished"]
    assert texts(page, ".curves figcaption") == ["target north"]
    assert any(line.startswith("dgbench sweep toy --methods irm") for line in texts(page, ".commands code"))


def test_only_the_chosen_trial_shows_its_score_on_the_target(runs, report):
    for trial, (val, score, oracle) in enumerate([(70, 91.25, (60, 44.25)), (80, 33.75, (50, 55.75))]):
        record = runs.add("bn", "south", score, val=val, trial=trial)
        runs.score(record, "south", 12, "last", oracle=oracle)
    page = report("toy")
    assert "33.75" in page.text and "91.2" not in page.text and "trial 1, the best of 2" in page.text
    page = report("toy", "--select", "oracle")
    assert "44.25" in page.text and "55.7" not in page.text and "looked at the target" in page.select_one(".badge").text


def test_each_set_of_conditions_has_its_section(runs, report):
    runs.row("bn", [1, 2, 3])
    runs.row("bn", [4, 5, 6], labels={"protocol": "dson"}, protocol={"steps": 7})
    runs.add("bn", "south", 9, sources=["north"])
    page = report("toy")
    assert texts(page, "h2") == ["1. Protocol dson", "2. Protocol quick", "3. Protocol quick, trained on north"]
    assert [texts(bar, ".badge") for bar in page.select(".bar")] == [["changed from the protocol"], [], []]
    assert all(page.find(id=link["href"][1:]) for link in page.select("a"))
    assert texts(report("toy", "--protocol", "dson"), ".scores td") == ["4.0", "5.0", "6.0", "5.0"]


def test_versions_of_a_target_with_one_score_each_show_their_own_recall(runs, report):
    record = runs.add("bn", "south", 50)
    runs.score(record, "south", 50, domain=DomainSpec("south", "other images"))
    folder, recalls = runs.store.folder(record.id), {"images of south": 11, "other images": 22}
    for found in folder.evaluations():
        scores = replace(found.scores, recall={"a": recalls[found.domain.fingerprint]})
        folder.write_evaluation(replace(found, scores=scores))
    shown = [texts(section, ".recall tbody td") for section in report("toy").select("section")]
    assert sorted(shown) == [["11"], ["22"]]


def test_imported_results(report, cli, tmp_path):
    for number, (algorithm, accuracy) in enumerate({"CORAL": 0.75, "ERM": 0.5}.items()):
        args = {"dataset": "ColoredMNIST", "algorithm": algorithm, "test_envs": [2], "trial_seed": 0, "hparams_seed": 0}
        line = {f"env{n}_{split}_acc": accuracy for n in range(3) for split in ("in", "out")}
        folder = tmp_path / "sweep" / str(number)
        folder.mkdir(parents=True)
        (folder / "results.jsonl").write_text(json.dumps(line | {"step": 0, "args": args | {"seed": 1}, "hparams": {}}))
        (folder / "done").touch()
    assert cli("import", "domainbed", tmp_path / "sweep").code == 0
    page = report("colored-mnist")
    assert "Difference from ERM (points)" in texts(page, "h3") and "+25.0" in texts(page, ".differences text")
    assert "DomainBed" in page.select_one(".omissions").text
    assert texts(page, ".curves figcaption") == ["target −90%"] and "training loss" not in page.text
    assert "--algorithm CORAL" in details(page, "coral", "−90%").select_one(".commands").text


def test_the_curves_are_the_stored_histories(images, ids, report, workspace, monkeypatch):
    drawn, draw = [], curves.inline
    monkeypatch.setattr(curves, "inline", lambda lines, metric: drawn.extend(lines) or draw(lines, metric))
    page = report(images, "--metric", "macro-f1")
    legend = {item.text: item.i["style"].removeprefix("background:") for item in page.select("[id$=curves] .legend li")}
    for ((method, _), run), (colour, curve) in zip(ids.items(), drawn, strict=True):
        history = json.loads(next((workspace.results / "runs" / run).glob("history-*")).read_text())
        scores = {v["step"]: np.mean([s["macro_f1"] for s in v["sources"].values()]) for v in history["validations"]}
        losses = dict(enumerate(history["losses"], 1))
        assert (colour, curve.losses, curve.scores) == (legend[TITLES[method]], losses, pytest.approx(scores))


def test_a_loss_is_smoothed_by_means():
    assert curves.smoothed([1, 3, 5, 7, 10], points=2) == {3: 3, 5: 8.5}
    assert curves.smoothed([]) == {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["toy", "--output", "labels.csv"], "report.html"),
        (["pacs", "--output", "r.html"], "no results for pacs"),
        (["toy", "--output", "r.html", "--baseline", "nb"], "Unknown baseline"),
    ],
)
def test_bad_input_writes_nothing(runs, cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    runs.add("bn", "south", 50)
    result = cli("report", *arguments)
    assert result.code == 2 and message in result.err and not (tmp_path / arguments[2]).exists()


def test_report_show_and_clean_need_no_torch(images, ids, tmp_path):
    script = (
        "import json, sys, dgbench.cli as c\nfor a in json.loads(sys.argv[1]): c.create_app()(a, standalone_mode=False)"
    )
    commands = [["report", str(images), "--output", str(tmp_path / "r.html")], ["show", ids["bn", 0]], ["clean"]]
    words = [sys.executable, "-c", f"{script}\nassert 'torch' not in sys.modules", json.dumps(commands)]
    result = subprocess.run(words, env=subprocess_environment(), capture_output=True, text=True)
    assert result.returncode == 0 and "Warning" not in result.stderr, result.stderr
    assert "data:image/jpeg" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_names_from_real_folders_stay_text_in_tables(images, cli):
    tokens = MarkdownIt().enable("table").parse(cli("table", images).out)
    header = [token.children for token in tokens if token.type == "inline"][1:4]
    assert [[(child.type, child.content) for child in cell] for cell in header] == [
        [("text", name)] for name in sorted(DOMAINS)
    ]
    lines = list(csv.reader(io.StringIO(cli("table", images, "--format", "csv").out)))
    assert not [field for line in lines for field in line if field.startswith(("=", "+", "-", "@"))]
    assert r"\textless{}script\textgreater{}alert(1)\textless{}b\textgreater{}\$x\$" in (
        cli("table", images, "--format", "latex").out
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_in_a_browser_it_asks_for_nothing_and_names_stay_text(images, report, tmp_path, workspace):
    from playwright.sync_api import sync_playwright

    # A row's name is drawn in a chart too.
    variant = "</text></svg><script>$y^$ 猫"
    for run in Store(workspace.results).runs():
        if (spec := run.record.spec).name == "fusion":
            spec = replace(spec, method=replace(spec.method, options={"k": variant}))
            run.folder.write_record(replace(run.record, spec=spec))
    report(images)
    address, requests, complaints = (tmp_path / "report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)
        # Without its security policy, which would hide a request or a script by blocking it.
        page = browser.new_context(offline=True, bypass_csp=True).new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in ("dialog", "pageerror", "console"):
            page.on(event, lambda what: complaints.append(what))
        page.goto(address)

        def words(selector):
            return page.locator(selector).all_text_contents()

        assert page.title().startswith(DATASET) and words("h1") == [DATASET]
        assert words(".scores thead th")[1:4] == sorted(DOMAINS)
        assert words(".recall tbody th")[:3] == sorted(CLASSES)
        drawn = words(".differences text")
        assert set(DOMAINS) <= set(drawn) and f"BSF (k={variant})" in " ".join(drawn)
        assert page.locator("script, [onerror], img:not([src^='data:']), h1 *").count() == 0
        assert page.evaluate("document.images.length > 8 && [...document.images].every(i => i.naturalWidth == 112)")

        cell = page.locator(".cell", has=page.locator("h4", has_text="DSON"))
        assert not cell.is_visible()
        page.locator(".scores tr", has_text="DSON").locator("a").click()
        cell.locator(".confusion").wait_for(state="visible")
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        # What is cut off fades out, and nothing else does.
        fading = page.locator(".scroll:visible").evaluate_all(
            "all => all.map(e => [e.scrollWidth > e.clientWidth, getComputedStyle(e).maskImage != 'none'])"
        )
        assert set(map(tuple, fading)) == {(True, True), (False, False)}
        # A wrapped command is copied as the one line that it is.
        command = cell.locator(".commands code").first
        command.click()
        assert page.evaluate("getSelection().toString()").strip() == command.text_content()

        strict = browser.new_page()
        strict.on("console", lambda what: complaints.append(what))
        strict.goto(address)
        assert strict.evaluate("getComputedStyle(document.body).maxWidth != 'none' && document.images[0].naturalWidth")
        browser.close()
    assert [url for url in requests if not url.startswith("data:")] == [address] and not complaints
