"""What a newcomer meets first: the README's example, the quickstart's host, and the manual's links and scripts."""

import re
import subprocess
from pathlib import Path

import pytest

import ingot

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "tests/acceptance/README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_readmes_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL):
        if language == "python":
            exec(block, names)
        for command in re.findall(r"^ingot .*", block, re.MULTILINE):
            subprocess.run(command, shell=True, check=True)
    assert names["y"].shape == (100, 8)


def test_the_quickstarts_host_agrees_with_pytorch(tmp_path):
    ingot.compile(ROOT / "tests/data/pt2/torch-2.13/mlp.pt2", tmp_path / "mlp.so")
    source = ROOT / "samples/quickstart/host.c"
    subprocess.run(["clang-19", "-std=c99", f"-I{ROOT}/runtime/include", source, "-o", tmp_path / "host"], check=True)
    printed = subprocess.check_output([tmp_path / "host", tmp_path / "mlp.so"], text=True)
    assert "a row of 3 is refused" in printed


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"(`+).*?\1", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_the_scripts_that_the_manual_runs_are_executable():
    manual = "\n".join(page.read_text() for page in PAGES)
    scripts = set(re.findall(r"^(?:cmake|samples|tests)/\S+\.(?:py|sh)\b", manual, re.MULTILINE))
    assert "samples/quickstart.sh" in scripts
    assert [script for script in scripts if not (ROOT / script).stat().st_mode & 0o100] == []
