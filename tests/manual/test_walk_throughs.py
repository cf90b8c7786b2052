import re
import shutil
from pathlib import Path

from support import ROOT


def test_reproduce_a_paper(follow):
    printed = follow("reproduce.md", only_parsed=["dgbench download", "--gpu"])
    page, table = (ROOT / "docs/reproduce.md").read_text("utf-8"), printed["bn,dson --protocol quick"]
    assert printed["--dry-run"].splitlines()[0] in page
    shown = re.findall(r"\| published .*", table)
    assert len(shown) == 2 and all(line in page for line in shown)
    assert "This is not the paper's setting: protocol quick in place of dson" in table
    assert all(Path(f"figures/bsf-figure3.{kind}").is_file() for kind in ("png", "pdf"))


def test_publish_a_method(follow):
    has_latex = shutil.which("pdflatex")
    printed = follow("paper.md", only_parsed=[] if has_latex else ["pdflatex", "bibtex"])
    assert Path("table.tex").read_text("utf-8").count(r"$\pm$") == 3 * 5
    assert len(list(Path("results/runs").iterdir())) == 42 and "with 36 runs" in printed["dgbench pack"]
    if has_latex:
        log = Path("paper.log").read_text("latin-1")
        assert "Output written on paper.pdf" in log and not re.search("undefined|Overfull", log)
        assert all(f"./{name}" in log.replace("\n", "") for name in ("table.tex", "gains.pdf", "sensitivity.pdf"))
        assert "Deep" in Path("paper.bbl").read_text("utf-8")


def test_the_readme(follow, workspace):
    printed = follow("../README.md", only_parsed=["make ", "dgbench download"])
    page = (ROOT / "README.md").read_text("utf-8")
    for title in ("ERM", "DSON"):
        ours, shipped = (
            re.search(rf"^\| {title}\b.*", text, re.MULTILINE)[0] for text in (page, printed["--reference"])
        )
        assert re.findall(r"\d+\.\d", ours) == re.findall(r"\d+\.\d", shipped)
    assert "small-features" in printed["--plugin"] and "missing or damaged" not in Path("report.html").read_text(
        "utf-8"
    )
    assert f"and {len(workspace.registry.all('methods')) - 34} more methods" in page
    assert {f"docs/{each.name}" for each in ROOT.glob("docs/*.md")} == set(re.findall(r"docs/\w+\.md", page))
