"""The wheel, and what the installed command offers besides its commands."""

import subprocess
import sys
import zipfile
from email import message_from_bytes

import pytest
from hatchling.build import build_wheel

import dgbench
from support import DGBENCH, ROOT, subprocess_environment


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with zipfile.ZipFile(tmp_path / build_wheel(str(tmp_path))) as archive:
        yield archive


def test_the_wheel_is_one_package_with_its_plugins_and_its_licence(wheel):
    names, information = set(wheel.namelist()), f"dgbench-{dgbench.__version__}.dist-info"
    assert {name.partition("/")[0] for name in names} == {"dgbench", information}
    sources = [
        file for folder in ("dgbench", "adaptations", "methods", "datasets") for file in (ROOT / folder).rglob("*")
    ]
    inside = {file.relative_to(ROOT).as_posix() for file in sources if file.is_file() and file.suffix != ".pyc"}
    assert {name for name in names if name.startswith("dgbench/")} == {
        "dgbench/" + name.removeprefix("dgbench/") for name in inside
    }
    assert message_from_bytes(wheel.read(f"{information}/METADATA"))["License-Expression"] == "MIT"
    assert wheel.read(f"{information}/licenses/LICENSE").startswith(b"MIT License")
    assert b"dgbench = dgbench.cli:main" in wheel.read(f"{information}/entry_points.txt")


def test_the_unpacked_wheel_finds_its_own_plugins(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")
    # An editable install of the checkout may be present too, so the wheel's copy is loaded by its path.
    script = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("dgbench", "site/dgbench/__init__.py")
dgbench = sys.modules["dgbench"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(dgbench)
print(dgbench.Workspace().registry.get("datasets", "demo").file)
"""
    found = subprocess.run([sys.executable, "-Ic", script], cwd=tmp_path, capture_output=True, text=True)
    assert found.stdout.strip() == str(tmp_path.resolve() / "site/dgbench/datasets/demo.py"), found.stderr


def test_version(cli):
    result = cli("--version")
    assert (result.code, result.out) == (0, f"dgbench {dgbench.__version__}\n")


@pytest.mark.parametrize(
    ("typed", "completed"), [("pre", "predict"), ("export RUN --out", "--output"), ("predict --format j", "json")]
)
def test_the_shell_completes_commands_flags_and_choices(typed, completed):
    asked = {
        "_DGBENCH_COMPLETE": "complete_bash",
        "COMP_WORDS": f"dgbench {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    found = subprocess.run(DGBENCH, env=subprocess_environment() | asked, capture_output=True, text=True)
    assert found.stdout.split() == [completed], found.stderr
