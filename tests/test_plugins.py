import csv
import sys

import pytest

import dgbench
from dgbench import Workspace, plugins
from support import TINY_FLAGS, write_plugin

MEAN_MATCH = """
from dataclasses import dataclass

import torch
from torch.nn.functional import cross_entropy

from dgbench import Method, register


@register("mean-match")
class MeanMatch(Method):
    @dataclass(frozen=True)
    class Options:
        weight: float = 1.0

    def loss(self, batch):
        features = self.backbone(batch.images)
        spread = torch.stack([block.mean(0) for block in batch.per_domain(features)]).var(0, correction=0).mean()
        return cross_entropy(self.head(features), batch.labels) + self.options.weight * spread
"""
TRAIN = ["train", *TINY_FLAGS, "--target", "ink", "--json"]


def test_a_one_file_method_trains_and_without_its_term_is_the_baseline(cli, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MEAN_MATCH)
    baseline = cli(*TRAIN, "bn").json["weights_sha256"]
    assert cli(*TRAIN, "mean-match", "--plugin", tmp_path / "mine.py").json["weights_sha256"] != baseline
    monkeypatch.setenv("DGBENCH_PLUGINS", str(tmp_path))
    assert cli(*TRAIN, "mean-match", "--set", "weight=0").json["weights_sha256"] == baseline


def test_eval_finds_the_plugin_or_says_what_to_pass(cli, tmp_path):
    plugin = tmp_path / "mine.py"
    plugin.write_text(MEAN_MATCH)
    run = cli(*TRAIN, "mean-match", "--plugin", plugin).json["run"]
    assert cli("eval", run, "--split", "val", "--target", "chalk").code == 0
    moved = plugin.rename(tmp_path / "moved.py")
    assert "--plugin" in cli("eval", run, "--split", "val").err
    assert cli("eval", run, "--split", "val", "--plugin", moved).code == 0
    assert "mean-match" in cli("table", "demo").out


@pytest.mark.parametrize("fault", ["import not_installed", "def broken(:", "1 / 0", "raise SystemExit"])
def test_a_plugin_that_fails_to_import_is_named_and_the_others_work(cli, tmp_path, fault):
    write_plugin(tmp_path / "plugins", fault, "broken.py")
    write_plugin(tmp_path / "plugins", '@register("sound")\nclass Sound(Method): ...', "sound.py")
    listed = cli("list", "methods", "--json", "--plugin", tmp_path / "plugins")
    assert "sound" in [record["name"] for record in listed.json] and "broken.py, line 4" in listed.err
    wanted = cli(*TRAIN, "broken", "--plugin", tmp_path / "plugins")
    assert wanted.code == 2 and "broken.py, line 4" in wanted.err.splitlines()[-1]


def test_code_in_the_working_directory_is_not_imported_unasked(cli, tmp_path, monkeypatch):
    write_plugin(tmp_path / "methods", '@register("stray")\nclass Stray(Method): ...')
    monkeypatch.chdir(tmp_path)
    assert "stray" not in [record["name"] for record in cli("list", "methods", "--json").json]


def test_a_name_clash_names_both_files(cli, tmp_path):
    result = cli(*TRAIN, "dson", "--plugin", write_plugin(tmp_path, '@register("dson")\nclass Mine(Method): ...'))
    assert result.code == 2 and "dson.py" in result.err and "plugin.py" in result.err


def test_a_plugin_keeps_a_name_that_a_later_built_in_has_too(cli, tmp_path):
    plugin = write_plugin(tmp_path / "code", '@register("mmd", version=1)\nclass Mine(Method): ...')
    result = cli("train", "mmd", *TINY_FLAGS, "--source", "chalk,neon", "--target", "ink", "--json", "--plugin", plugin)
    assert result.json["version"] == "1" and result.err.count("rename yours") == 1
    assert cli("eval", result.json["run"], "--target", "pastel", "--json").json["version"] == "1"
    assert Workspace().registry.get("methods", "mmd").version == "b1"


def test_an_edited_plugin_makes_a_new_run_and_the_table_keeps_both(cli, tmp_path):
    plugin = tmp_path / "mine.py"
    plugin.write_text(MEAN_MATCH)
    first = cli(*TRAIN, "mean-match", "--plugin", plugin).json
    plugin.write_text(MEAN_MATCH, encoding="utf-8-sig", newline="\r\n")
    assert cli(*TRAIN, "mean-match", "--plugin", plugin).json["run"] == first["run"]
    plugin.write_text(MEAN_MATCH.replace("* spread", "* spread * 2"))
    second = cli(*TRAIN, "mean-match", "--plugin", plugin).json
    assert second["run"] != first["run"] and second["resumed_from"] == 0

    assert cli("eval", first["run"], "--json").json["target_accuracy"] == first["target_accuracy"]
    unscored = cli("eval", first["run"], "--split", "val")
    assert unscored.code == 2 and "is now version" in unscored.err
    rows = csv.DictReader(cli("table", "demo", "--format", "csv").out.splitlines())
    versions = {row["version"] for row in rows if row["target"] == "ink" and row["n"] == "1"}
    assert len(versions) == 2 and all(version in cli("table", "demo").out for version in versions)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out a distribution as pip does, in a folder on sys.path."""
    site = tmp_path / "site"
    monkeypatch.setattr(plugins, "_registered", [])

    def install(entry, files):
        files |= {
            "lab-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: lab\nVersion: 1.0\n",
            "lab-1.0.dist-info/entry_points.txt": f"[dgbench.plugins]\nlab = {entry}\n",
        }
        for name, text in files.items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(text)
        monkeypatch.syspath_prepend(site)
        forget()
        return site

    def forget():
        for name in [name for name in sys.modules if name.startswith("dgbench_lab")]:
            del sys.modules[name]

    yield install
    forget()


def test_an_installed_package_adds_a_method_whose_version_covers_its_own_modules(cli, install):
    package = {"dgbench_lab/__init__.py": "", "dgbench_lab/idea.py": "from dgbench_lab.sums import A\n" + MEAN_MATCH}
    install("dgbench_lab.idea", package | {"dgbench_lab/sums.py": "A = 1"})
    first = cli(*TRAIN, "mean-match").json["run"]
    assert cli("eval", first, "--split", "val").code == 0
    install("dgbench_lab.idea", package | {"dgbench_lab/sums.py": "A = 22"})
    assert cli(*TRAIN, "mean-match").json["run"] != first


def test_the_version_of_an_installed_module_does_not_cover_other_libraries(install):
    versions = set()
    for text in ("A = 1", "A = 22"):
        install(
            "dgbench_lab", {"dgbench_lab.py": "import dgbench_lab_other\n" + MEAN_MATCH, "dgbench_lab_other.py": text}
        )
        versions.add(Workspace().registry.get("methods", "mean-match").version)
    assert len(versions) == 1


def test_an_installed_package_can_clash_or_fail_like_a_file(cli, install, tmp_path):
    install("dgbench_lab", {"dgbench_lab.py": MEAN_MATCH})
    (tmp_path / "mine.py").write_text(MEAN_MATCH)
    clash = cli(*TRAIN, "mean-match", "--plugin", tmp_path / "mine.py")
    assert clash.code == 2 and "dgbench_lab.py" in clash.err and "mine.py" in clash.err
    install("dgbench_lab", {"dgbench_lab.py": "\nimport not_installed"})
    listed = cli("list", "methods", "--json")
    assert listed.json and "entry point lab" in listed.err and "dgbench_lab.py, line 2" in listed.err


def test_one_path_is_not_taken_for_its_characters(tmp_path, monkeypatch):
    """Its dot would name the working directory, whose code is never imported unasked."""
    monkeypatch.chdir(tmp_path)
    assert Workspace(plugins="a.py").with_plugins("b.py").plugins == (tmp_path / "a.py", tmp_path / "b.py")
    with pytest.raises(dgbench.UserError, match=r"absent\.zip"):
        dgbench.download("pacs", "absent.zip")


def test_a_version_opens_the_weights_only_of_those_that_it_says_it_loads(cli, tmp_path):
    def with_plugin(arguments, *command):
        file = write_plugin(tmp_path, f'@register("mine", {arguments})\nclass Mine(Method): ...')
        return cli(*command, "--plugin", file, "--json")

    trained = with_plugin("version=1", "train", "mine", *TINY_FLAGS, "--source", "chalk,neon", "--target", "ink").json
    again = "eval", trained["run"], "--target", "pastel"
    assert "needs version 1 of mine" in with_plugin("version=3, loads=[2]", *again).err
    assert with_plugin("version=3, loads=[1, 2]", *again).json["version"] == "1"
