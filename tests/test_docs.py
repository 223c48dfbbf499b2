"""Runs the manual's `sh` and `python` blocks, page by page. Those that need more are `bash` or `py`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
INTERPRETERS = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def runnable(page):
    needs_library = "build-library" in str(blocks(page))
    marks = [
        pytest.mark.deployment,
        pytest.mark.xdist_group("library"),  # beside the other build, whose compiled code it reuses
        pytest.mark.skipif(not shutil.which("cc"), reason="needs a linker"),
    ]
    return pytest.param(page, id=page.name, marks=marks * needs_library)


@pytest.mark.parametrize("page", [runnable(page) for page in PAGES if blocks(page)])
def test_commands_and_snippets_run(page, tmp_path):
    (tmp_path / "models").symlink_to(ROOT / "models")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in blocks(page):
        command = [*INTERPRETERS[language], code]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, f"{code}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
