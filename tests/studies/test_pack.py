"""`dgbench pack`: the archive tells nobody who made it, and prints the same tables wherever it is unpacked."""

import re
import shlex
import shutil
import socket
import subprocess
import zipfile
from pathlib import Path

import pytest
from safetensors.torch import save_file

from dgbench.plumbing.files import to_json, write_bytes
from dgbench.results.domainbed.records import Checkpoint, ImportedRun, folder_in
from dgbench.results.store import Store
from support import TINY_FLAGS, make_backbone, write_images, write_plugin

USER, HOST = "wilhelmina", "gpu-box-7"
MINE = """
    import helper

    @register("mine", title="My idea")
    class Mine(Method):
        @dataclass(frozen=True)
        class Options:
            prior: str = ""
            weight: float = option(1.0, min=0, search=LogUniform(0.1, 10))

        def loss(self, batch):
            return helper.SCALE * torch.nn.functional.cross_entropy(self.predict(batch.images), batch.labels)
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user's project: a git repository with data, a plugin and its helper, two protocols, weights and a study."""
    home = tmp_path / USER / "my project"
    write_images(home / "scans")
    write_plugin(home / "code", MINE, "mine.py")
    (home / "code/helper.py").write_text("SCALE = 1\n")
    save_file({k: v.contiguous() for k, v in make_backbone().state_dict().items()}, home / "start.safetensors")
    (home / "base.toml").write_text(f"extends = 'quick'\nbackbone = 'small'\nweights = '{home}/start.safetensors'\n")
    (home / "brief.toml").write_text(
        f'extends = "{home}/base.toml"\nsteps = 2  # enough\n# extends = "old.toml"\nbatch_size = 4\nimage_size = 16'
    )
    (home / "old.toml").write_text(f"# by {USER}")
    (home / "paper.toml").write_text(
        f'layout = "paper"\nprotocol = "{home}/brief.toml"\n[[parts]]\ndataset = "{home}/scans"\n'
        'columns = ["west"]\nrows = [{ method = "bn" }, { method = "mine" }]\n'
    )
    git = ["git", "-C", home, "-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "code"], ["commit", "-m", "Start"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    monkeypatch.setenv("LOGNAME", USER)
    monkeypatch.setattr(socket, "gethostname", lambda: f"{HOST}.example.org")
    monkeypatch.setenv("DGBENCH_PLUGINS", str(home / "code/mine.py"))
    monkeypatch.chdir(home)
    return home


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return {name.removeprefix("supplement/"): archive.read(name).decode() for name in archive.namelist()}


@pytest.fixture
def reviewer(tmp_path, monkeypatch):
    """Unpacks an archive where nothing of the author's is left, and gives the commands of its README."""

    def unpack(archive):
        shutil.unpack_archive(archive, tmp_path / "review")
        monkeypatch.chdir(tmp_path / "review/supplement")
        for folder in (USER, "results", "data"):
            shutil.rmtree(tmp_path / folder, ignore_errors=True)
        monkeypatch.delenv("DGBENCH_PLUGINS", raising=False)
        return [shlex.split(line)[1:] for line in re.findall("^dgbench .*", Path("README.md").read_text(), re.M)]

    return unpack


@pytest.mark.parametrize("subject", ["paper.toml", "scans"])
def test_it_is_anonymous_prints_the_same_table_and_repeats_the_runs(home, reviewer, cli, tmp_path, subject):
    assert cli("reproduce", "paper.toml", "--workers", 0, "--seeds", 2).code == 0
    assert cli("train", "bn", *TINY_FLAGS, "--target", "ink").code == 0  # another experiment
    runs = [run.record for run in Store(tmp_path / "results").runs() if not run.record.spec.dataset]
    (commit,) = {source.commit for run in runs for source in run.code}
    (home / "code/mine.py").write_text((home / "code/mine.py").read_text().replace("My idea", "A late title"))
    before = {format: cli("table", subject, "--format", format).out for format in ("markdown", "latex", "csv")}
    packed = cli("pack", subject, "--output", tmp_path / "s.zip")
    assert (packed.code, packed.err) == (0, "") and "4 runs" in packed.out

    files = contents(tmp_path / "s.zip")
    everything = "\n".join([*files, *files.values()])
    for secret in (USER, HOST, commit[:7], str(tmp_path), tmp_path.name, "my project"):
        assert secret not in everything
    assert not re.search(r"""(^|[\s"'`=])/\w""", everything)
    assert "# enough" in files["protocols/brief.toml"] and runs[0].environment.versions["torch"] in files["README.md"]
    assert [text for name, text in files.items() if name.endswith("/helper.py")] == ["SCALE = 1\n"]

    for name in ("scans", "start.safetensors"):
        shutil.move(home / name, tmp_path / name)
    table, *reruns = reviewer(tmp_path / "s.zip")
    for format, text in before.items():
        # The commands that would fill a gap name the files where they are now.
        assert strip_commands(cli(*table, "--format", format).out) == strip_commands(text)
    assert "A late title" in before["markdown"]

    for place in ("data/scans", "weights/start.safetensors"):
        assert f"`{place}`" in files["README.md"]
        Path(place).parent.mkdir()
        shutil.move(tmp_path / Path(place).name, place)
    for command in reruns:
        result = cli(*command, *(["--workers", 0] if command[0] == "reproduce" else []))
        assert result.code == 0, result.err
    repeated = {run.id: run.record.selected.weights_sha256 for run in Store(Path("rerun")).runs()}
    assert repeated == {run.id: run.selected.weights_sha256 for run in runs}


def strip_commands(text):
    return [line for line in text.splitlines() if "dgbench sweep" not in line and "dgbench train" not in line]


def test_the_users_own_words_are_kept_and_warned_of(home, cli, tmp_path):
    source = (
        f"SCALE = 1 / 2 / 3  # https://example.org/a/b\n# By {USER.title()} on {HOST}\nPRIOR = '/srv/lab/prior.npy'\n"
    )
    (home / "code/helper.py").write_text(source)
    assert cli("train", "mine", *TINY_FLAGS, "--target", "ink").code == 0
    result = cli("pack", "demo", "--output", "s.zip")
    assert re.findall(r"helper.py, line (\d), has (.*)", result.err) == [
        ("2", f"a user name: {USER.title()}"),
        ("2", f"the host name: {HOST}"),
        ("3", "an absolute path: /srv/lab/prior.npy"),
    ]
    assert result.code == 0 and source in contents("s.zip").values()


def test_paths_in_options_and_in_the_sources_folders_lose_their_start(home, reviewer, cli, tmp_path, monkeypatch):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/far_helper.py").write_text("SCALE = 1\n")
    write_plugin(home / "code", MINE.replace("import helper", "import far_helper as helper"), "mine.py")
    monkeypatch.syspath_prepend(tmp_path / "shared")
    for folder in ("a", "b"):
        assert cli("train", "mine", *TINY_FLAGS, "--target", "ink", "--set", f"prior={home}/{folder}/p.npy").code == 0
    assert cli("pack", "demo", "--output", tmp_path / "s.zip").err == ""
    files = contents(tmp_path / "s.zip")
    assert USER not in "".join([*files, *files.values()]) and any(name.endswith("far_helper.py") for name in files)
    table, *_ = reviewer(tmp_path / "s.zip")
    assert {r["variant"] for r in cli(*table, "--format", "json").json} == {"prior=files/p.npy", "prior=files/2/p.npy"}


def test_helpers_and_imported_runs_come_along(home, reviewer, cli, tmp_path):
    flags = ["--steps", 2, "--batch-size", 4, "--workers", 0, "--select", "leave-one-out"]
    assert cli("sweep", "demo", "--methods", "mine", "--trials", 2, "--targets", "ink", *flags).code == 0
    scores = Checkpoint(1, (0.5,) * 4, (0.25,) * 4)
    fields = {"trial_seed": 0, "hparams_seed": 0, "seed": 0, "given": {}, "arguments": {}, "hparams": {}, "done": True}
    run = ImportedRun(
        dataset="PACS",
        algorithm="ERM",
        test_envs=(0,),
        environments=4,
        checkpoints=(scores,),
        folder=str(home),
        **fields,
    )
    write_bytes(folder_in(tmp_path / "results") / f"{run.id}.json", to_json(run))
    views = [("demo", "--select", "leave-one-out", "--format", "json"), ("pacs", "--format", "json")]
    before = [cli("table", *view).json for view in views]
    assert all(any(record["mean"] is not None for record in records) for records in before)
    assert "9 runs" in cli("pack", "demo", "pacs", "--output", tmp_path / "s.zip").out
    assert USER not in "".join(contents(tmp_path / "s.zip").values())
    reviewer(tmp_path / "s.zip")
    assert [cli("table", *view, "--results", "results").json for view in views] == before


def test_an_edited_protocol_is_warned_of(home, cli):
    assert cli("train", "bn", "--dataset", "scans", "--protocol", "brief.toml", "--target", "west").code == 0
    (home / "brief.toml").write_text('extends = "quick"\n')
    assert "no longer has the values" in cli("pack", "scans", "--output", "s.zip").err


def test_bad_input_writes_nothing(home, cli):
    refusal = cli("pack", "paper.toml", "--output", "s.zip").err
    assert "has no runs for paper.toml" in refusal and "changed by a flag such as --steps" in refusal
    assert "ends in .zip" in cli("pack", "demo", "--output", "paper.toml").err
    assert not list(home.glob("*.zip")) and "layout" in (home / "paper.toml").read_text()
