"""`list methods`, and the names that a method answers to."""

import re

import pytest

from dgbench import Workspace
from dgbench.engine.plan import find_methods
from dgbench.errors import UserError
from support import TINY_FLAGS, write_plugin

DOMAINBEDS = """
    ADRMX ANDMask ARM CAD CausIRL_CORAL CausIRL_MMD CDANN CondCAD CORAL DANN EQRM ERM ERMPlusPlus Fish Fishr GroupDRO
    IB_ERM IB_IRM IGA IRM Mixup MLDG MMD MTL RDM RSC SagNet SANDMask SD SelfReg Transfer TRM URM VREx
"""
MINE = """
    @register("my-idea", title="Idea++", family="hunches")
    class Mine(Method):
        '''Try it and see.

        It has a second paragraph.
        '''

        @dataclass(frozen=True)
        class Options:
            share: float = option(1 / 6, min=0, below=1, search=LogUniform(0.01, 0.5))
            '''How much to try.'''

    @register("plain")
    class Plain(Method): ...
"""


def test_each_method_stands_once_under_its_family_within_80_columns(cli, tmp_path):
    plugin = "--plugin", write_plugin(tmp_path, MINE)
    text, found = cli("list", "methods", *plugin).out, []
    for block in text.split("\n\n"):
        heading, _, *lines = block.splitlines()
        found += [(line.split()[0], heading.lower()) for line in lines if not line.startswith(" ")]
    records = cli("list", "methods", "--json", *plugin).json
    assert sorted(found) == sorted(("+" * r["wrapper"] + r["name"], r["family"] or "other methods") for r in records)
    assert found[-2:] == [("my-idea", "hunches"), ("plain", "other methods")]
    assert max(map(len, text.splitlines())) < 80


def test_one_method_has_its_options_and_its_citation(cli, tmp_path):
    plugin = "--plugin", write_plugin(tmp_path, MINE)
    text = " ".join(cli("list", "methods", "Idea++", *plugin).out.split())
    assert "Try it and see. It has a second paragraph." in text
    assert "share=0.1667 How much to try." in text and "below 1. A search draws from 0.01 to 0.5, on a log" in text
    (record,) = cli("list", "methods", "my-idea", "--json", *plugin).json
    assert record["options"] == {"share": 1 / 6}
    text = cli("list", "methods", "+swad").out
    assert "swad.tolerance=0.3" in text and "@inproceedings{cha2021swad," in text


@pytest.mark.parametrize(("words", "said"), [("methods dsno", "dson"), ("datasets pacs", "Leave out 'pacs'")])
def test_a_wrong_name_is_explained(cli, words, said):
    result = cli("list", *words.split())
    assert result.code == 2 and said in result.err


def test_another_spelling_trains_and_finds_the_same_runs(cli, tmp_path):
    flags = [*TINY_FLAGS, "--target", "ink", "--json", "--plugin", write_plugin(tmp_path, MINE)]
    (run,) = {cli("train", name, *flags).json["run"] for name in ("my-idea", "MY_IDEA", "MyIdea", "Idea++")}
    assert [each["name"] for each in cli("list", "runs", "--method", "MyIdea", "--json").json] == [run]
    records = cli("table", "demo", "--methods", "MyIdea", "--baseline", "My_Idea", "--format", "json").json
    assert {record["method"] for record in records} == {"my-idea"}


def test_each_of_domainbeds_algorithms_names_a_method_of_its_own():
    registry = Workspace(plugins=[]).registry
    found = {name: find_methods(name, registry)[0].name for name in DOMAINBEDS.split()}
    assert len(set(found.values())) == 34
    assert (found["ERM"], found["ERMPlusPlus"], found["IB_ERM"]) == ("bn", "erm-plus-plus", "ib-erm")


def test_an_exact_name_wins_and_a_data_sets_must_be_exact(tmp_path):
    registry = Workspace(plugins=[write_plugin(tmp_path, '@register("d_sam")\nclass Mine(Method): ...')]).registry
    assert [registry.get("methods", name).name for name in ("D_SAM", "D-SAM")] == ["d_sam", "d-sam"]
    with pytest.raises(UserError, match=re.escape("d_sam.py")):
        registry.get("methods", "DSAM")
    with pytest.raises(UserError):  # DomainBed's is rotated-mnist-70k
        registry.get("datasets", "RotatedMNIST")
