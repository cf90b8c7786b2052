"""Titles reach tables without the plugin, work as names, and change no id."""

import pytest

import dgbench
from dgbench.dataset import Domain, find_domains
from dgbench.plugins.titles import FAMILIES, untitled
from dgbench.tabulation import titles
from support import TINY_FLAGS

PLUGIN = """from dgbench import Method, register


@register("mine"{})
class Mine(Method):
    pass
"""
TITLES = ',\n    title="Mine++ <50%>",\n    bibtex="""@misc{me2030,\n  year = 2030}""",\n    family="my own",\n'


def test_what_is_read_from_a_built_ins_file_is_what_it_registers(workspace):
    for plugin in workspace.registry.all("methods"):
        assert titles.of_methods(plugin.name) == {plugin.name: plugin.title} and plugin.title.key
        assert plugin.family in FAMILIES
    for plugin in workspace.registry.all("datasets"):
        assert titles.of_dataset(plugin.name, ())[0] == plugin.title.text
    for kind in ("methods", "datasets"):
        for plugin in workspace.registry.all(kind):
            assert workspace.registry.get(kind, plugin.title.text) == plugin


def test_records_without_titles_get_the_built_in_ones_and_csv_keeps_the_names(runs, grid, sheet):
    runs.row("dson", [1, 2, 3, 4], dataset="office-home", domains=("art", "clipart", "product", "real_world"))
    header, row = grid("Office-Home")
    assert (header[-2], row[0]) == ("Real-World", "DSON")
    assert [sheet("office-home")[3][key] for key in ("method", "target")] == ["dson", "real_world"]


def test_footnotes_name_domains_and_data_sets_as_the_table_does(cli, runs):
    home = {"dataset": "office-home", "domains": ("art", "clipart", "product", "real_world")}
    runs.row("dson", [1, 2, 3, 4], **home)
    runs.add("dson", "real_world", 5, 1, made=("cuda", "fp32"), **home)
    runs.row("dson", [1, 2, 3])
    text = cli("table", "office-home", "toy").out
    assert text.count("(seed 1 on Real-World)") == 2 and "] Office-Home: The precisions or devices differ" in text


def test_a_plugins_title_comes_through_its_records(cli, grid, tmp_path):
    (file := tmp_path / "mine.py").write_text(PLUGIN.format(TITLES))
    assert cli("train", "mine", *TINY_FLAGS, "--target", "Ink", "--plugin", file).code == 0
    file.unlink()
    assert grid("demo", "--methods", "mine++ <50%>")[1][0].startswith(r"Mine++ \<50%\>")
    text = cli("table", "demo", "--bare", "--bib", tmp_path / "refs.bib").out
    assert r"Mine++ \textless{}50\%\textgreater{}" in text and r"~\cite{me2030} &" in text
    assert (tmp_path / "refs.bib").read_text() == "@misc{me2030,\n  year = 2030}\n"


def test_a_title_that_is_given_later_keeps_the_runs(cli, grid, tmp_path):
    ids = []
    for arguments in ("", TITLES):
        (file := tmp_path / "mine.py").write_text(PLUGIN.format(arguments))
        ids.append(cli("train", "mine", *TINY_FLAGS, "--target", "ink", "--plugin", file, "--json").json["run"])
    assert ids[0] == ids[1]
    assert grid("demo", "--plugin", file)[1][0].startswith(r"Mine++ \<50%\>")


def test_a_version_leaves_out_only_our_titles():
    ours = 'from dgbench import Domain as D\nD("é", 1{})\n'
    assert untitled(ours.format(', title="É"')) == ours.format("")
    theirs = 'import dgbench\nfrom other import register\nregister("x", title="y")\n'
    assert untitled(theirs) == theirs


def test_two_methods_of_one_title_are_told_apart(runs, grid, tmp_path):
    (file := tmp_path / "mine.py").write_text(PLUGIN.format(', title="DSON"'))
    runs.row("dson", [1, 2, 3])
    runs.row("mine", [4, 5, 6])
    assert [line[0] for line in grid("toy", "--plugin", file)[1:]] == ["DSON (dson)", "DSON (mine)"]
    assert len(grid("toy", "--plugin", file, "--methods", "dson")) == 2


def test_a_domains_title_is_a_name():
    domains = [Domain("a1", title="Paris, FR"), Domain("b2", title="A1")]
    assert find_domains(domains, "paris, fr,b2") == ("a1", "b2")
    assert find_domains(domains, "A1") == ("a1",)


@pytest.mark.parametrize("bibtex", ["Seo et al.", "@misc{a b, year=1}", "@misc{a, title={b}"])
def test_a_broken_entry_is_refused(bibtex):
    with pytest.raises(ValueError, match="one whole entry"):
        dgbench.register("mine", bibtex=bibtex)
