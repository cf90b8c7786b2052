import pytest

from miniatures import papers_data


@pytest.fixture(scope="session")
def _miniatures(tmp_path_factory):
    return papers_data(tmp_path_factory.mktemp("miniatures"))


@pytest.fixture
def miniatures(_miniatures, monkeypatch):
    """The papers' four data sets, as a few images of noise."""
    monkeypatch.setenv("DGBENCH_DATA", str(_miniatures))


@pytest.fixture
def reproduce(cli):
    """`dgbench reproduce`, with runs of a fraction of a second."""
    short = ["--weights", "none", "--steps", 2, "--batch-size", 4, "--image-size", 24, "--workers", 0]
    return lambda study, *flags: cli("reproduce", study, *short, *flags)
