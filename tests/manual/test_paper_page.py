import re
import shutil
from pathlib import Path


def test_from_a_plugin_to_a_compiled_paper(follow):
    has_latex = shutil.which("pdflatex")
    follow("paper.md", only_parsed=[] if has_latex else ["pdflatex", "bibtex"])
    assert Path("table.tex").read_text("utf-8").count(r"$\pm$") == 3 * 5
    assert Path("supplement.zip").is_file()
    if has_latex:
        log = Path("paper.log").read_text("latin-1")
        assert "Output written on paper.pdf" in log and not re.search("undefined|Overfull", log)
        assert all(f"./{name}" in log.replace("\n", "") for name in ("table.tex", "gains.pdf", "sensitivity.pdf"))
        assert "Deep" in Path("paper.bbl").read_text("utf-8")
