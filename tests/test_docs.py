"""The docs against the product."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
import typer.main

from components.spec import schema
from components.spec.load import load_spec
from components.spec.model import Spec
from pipelines.cli.main import build_app
from tests.cli import MESHMARK

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
APP = typer.main.get_command(build_app())
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def shell_lines(page):
    return [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]


@each_page
def test_links_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", PAGES[page])):
        path = (page.parent / target).resolve() if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@each_page
def test_commands_and_their_flags_exist(page):
    for line in shell_lines(page):
        words, command = shlex.split(line, comments=True), APP
        if words[:1] != ["meshmark"] or "$(" in line:
            continue
        while hasattr(command, "commands"):
            command = command.commands[words.pop(1)]
        flags = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
        assert {word for word in words if word.startswith("-")} <= flags, line


def test_every_command_and_spec_key_is_documented():
    text = "\n".join(PAGES.values())

    assert [name for name in APP.commands if f"`{name}" not in PAGES[ROOT / "docs/commands.md"]] == []
    assert [key for key in schema.all_keys(Spec) if not re.search(rf"\b{key.rpartition('.')[2]}\b", text)] == []


def test_the_example_spec_is_valid():
    assert load_spec(blocks(ROOT / "docs/spec.md", "yaml")[0]).name == "nightly"


def test_the_readmes_commands_run():
    lines = [line for line in shell_lines(ROOT / "README.md") if not line.startswith("make ")]
    script = "\n".join([f'PATH={shlex.quote(str(Path(MESHMARK).parent))}:"$PATH"', *lines])

    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr
    assert "all-reduce of 6" in done.stdout
    assert Path("pipeline.yaml").is_file()
