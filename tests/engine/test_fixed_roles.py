"""Data sets whose domains have fixed roles, and perhaps a validation domain and subgroups."""

import json

import numpy as np
import pytest
import safetensors.numpy
import torch

import dgbench
from dgbench import Request, UserError, Workspace
from dgbench.engine.plan import plan
from dgbench.results.store import Store
from dgbench.sweep import Sweep, plan_sweep
from dgbench.tools.check import check_dataset
from miniatures import picture
from support import TINY, write_images, write_plugin

PLUGIN = """
    @register("clinics", version=1)
    class Clinics(Dataset):
        domains = (
            Domain("north", role="source"),
            Domain("east", title="East", role="validation"),
            Domain("south", role="source"),
            Domain("west", role="target"),
        )
        official_metric = "worst-group"

        def read(self, domain):
            for path in (self.root / domain).glob("*/*"):  # half of the subgroup a has the wrong label
                label = "cat" if path.stem == "0" else path.parent.name
                yield ImageFile(path, label, subgroup={"0": "a", "1": "b", "2": "b"}.get(path.stem))

    @register("farms", version=1)
    class Farms(Clinics):
        domains = (Domain("north", role="source"), Domain("south", role="source"), Domain("west", role="target"))
        shared_folder = "clinics"
        official_metric = ""
"""
SMALL = TINY | {"protocol.backbone": "small", "protocol.image_size": 16, "protocol.select": "worst-group"}


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("DGBENCH_PLUGINS", str(write_plugin(tmp_path / "plugins", PLUGIN)))
    write_images(tmp_path / "data" / "clinics", ("north", "east", "south", "west"), count=5)
    return Workspace()


def test_the_validation_domain_selects_and_neither_trains_nor_is_a_target(cli, workspace):
    (outcome,) = dgbench.run(Request("dsbn", "clinics", settings=SMALL), workspace)
    record, scores = outcome.record, outcome.evaluation.scores
    assert record.spec.source_names == ("north", "south") and outcome.evaluation.domain.name == "west"

    (again,) = dgbench.evaluate(outcome.run, "east", split="val")
    assert list(record.selected.validation.sources) == ["east"] and again.evaluation.scores.images == 10
    assert record.selected.validation.sources["east"].further == pytest.approx(
        again.evaluation.scores.further, rel=1e-4
    )
    assert [each.evaluation.domain.name for each in dgbench.evaluate(outcome.run)] == ["west"]
    with pytest.raises(UserError, match="east selected the checkpoint"):
        dgbench.evaluate(outcome.run, "east")
    with pytest.raises(UserError, match="farms draws on the same files as clinics"):
        dgbench.evaluate(outcome.run, dataset="farms")

    folder = Store(workspace.results).folder(outcome.run)
    stored = safetensors.numpy.load_file(folder.path / outcome.evaluation.predictions.name)
    right = dict(zip(json.loads(stored["ids"].tobytes()), stored["logits"].argmax(1) == stored["labels"], strict=True))
    each = {
        name: 100 * np.mean([right[i] for i in right if i[-5] in stems]) for name, stems in (("a", "0"), ("b", "12"))
    }
    assert scores.subgroups == each and scores.metric("worst-group") == min(each.values()) < scores.accuracy

    shown = cli("show", outcome.run).out
    assert (
        "val loss    east" in shown and "--source north,south --target west\n" in shown.replace(" --set", "\n")
    ) or print(shown)


def test_the_id_covers_the_validation_images(workspace):
    request = Request("bn", "clinics", settings=SMALL)
    before = plan(request, workspace).spec.id
    (workspace.data / "clinics/west/cat/4.png").write_bytes(picture("west"))
    assert plan(request, workspace).spec.id == before
    (workspace.data / "clinics/east/cat/4.png").write_bytes(picture("east"))
    assert plan(request, workspace).spec.id != before


@pytest.mark.parametrize(
    ("domains", "words"),
    [
        ({"target": "north"}, "north is not a target"),
        ({"target": "east"}, "east is not a target"),
        ({"source": "north,east"}, "east is not a source"),
        ({"source": "west"}, "west is not a source"),
    ],
)
def test_a_domain_keeps_its_role(workspace, domains, words):
    with pytest.raises(UserError, match=words):
        plan(Request("bn", "clinics", settings=SMALL, **domains), workspace)


def test_what_a_sweep_plans(workspace):
    def planned(dataset, **fields):
        plans = plan_sweep(Sweep(dataset, "bn", settings=SMALL, **fields), workspace)
        return {(each.spec.source_names, each.targets) for each in plans}

    assert planned("clinics") == {(("north", "south"), ("west",))}
    assert planned("clinics", single_source=True) == {(("north",), ("west",)), (("south",), ("west",))}
    assert planned("farms", select="leave-one-out", trials=2) == {
        (("north", "south"), ("west",)),
        (("north",), ("south", "west")),
        (("south",), ("north", "west")),
    }
    with pytest.raises(UserError, match="a domain of its own to select on"):
        planned("clinics", select="leave-one-out", trials=2)


def test_tables_show_only_the_target_and_say_what_selected(cli, workspace):
    for dataset in ("clinics", "farms"):
        dgbench.run(Request("bn", dataset, settings=SMALL), workspace)
    result = cli("table", "clinics")
    assert result.code == 0 and "selected on East" in result.out and "pass --metric worst-group" in result.out
    clinics, farms, averages = dgbench.tables(["clinics", "farms"], metric="worst-group")
    assert clinics.targets == farms.targets == ("west",) and averages.targets == ("clinics", "farms")
    assert clinics.heading.selection == "The checkpoint is selected by worst-group accuracy on east."
    assert farms.heading.selection == "The checkpoint is selected by source validation worst-group accuracy."
    assert not any(table.notes or table.rows[0].filling for table in (clinics, farms))


@pytest.mark.parametrize("roles", [("source", None), ("source", "validation"), ("source", "test")])
def test_check_refuses_roles_that_make_no_benchmark(workspace, monkeypatch, roles):
    domains = [dgbench.Domain(name, role=role) for name, role in zip(("north", "west"), roles, strict=True)]
    monkeypatch.setattr(workspace.registry.get("datasets", "farms").cls, "domains", domains)
    assert "Give every domain the role" in check_dataset("farms", workspace).failures["reads"]


def test_a_threshold_and_a_model_in_memory_follow_the_roles(cli, workspace):
    (outcome,) = dgbench.run(Request("bn", "clinics", settings=SMALL), workspace)
    result = cli("predict", outcome.run, workspace.data / "clinics" / "east", "--coverage", 0.8)
    assert "On east that keeps 8 of 10 images" in result.err and "labelled 8 of 10" in result.err

    model, plain = dgbench.load(outcome.run), torch.nn.Sequential(torch.nn.AdaptiveMaxPool2d(1), torch.nn.Flatten())
    assert dgbench.evaluate(model)[0].scores.subgroups == outcome.evaluation.scores.subgroups
    for each, told in ((model, {}), (plain, {"dataset": "clinics", "classes": ["cat", "dog", "x"], "image_size": 16})):
        assert dgbench.evaluate(each, "east", split="val", **told)[0].scores.images == 10
        with pytest.raises(UserError, match="no test score"):
            dgbench.evaluate(each, "east", **told)
