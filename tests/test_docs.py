"""The docs against the product."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
import typer.main

from components.spec import schema
from components.spec.load import load_spec, presets
from components.spec.model import Spec
from components.targets.base import LogLine
from components.workloads.parsers import make_parser
from pipelines.cli.main import build_app
from tests.cli import MESHMARK

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
APP = typer.main.get_command(build_app())
OFFLINE = ("plan", "accelerators", "presets", "analyze", "report", "history", "show", "logs")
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


def spec_of(line):
    """The spec that a line such as `meshmark run SPEC KEY=VALUE` gives, if it gives one."""
    words = shlex.split(line, comments=True)
    if words[:1] != ["meshmark"] or "sweep" in line or not (names := [word for word in words if word in presets()]):
        return None
    filled = [re.sub(r"\b[A-Z]+\b$|(?<=/)[A-Z]+(?=/)", lambda name: name[0].lower(), word) for word in words]
    overrides = [word for word in filled if re.match(r"[\w.]+=", word) and "=env:" not in word]
    return load_spec(names[0], overrides, site="cloud: {project: project}")


def is_local(line):
    words = shlex.split(line, comments=True)
    if words[:2] == ["meshmark", "run"]:
        return (spec := spec_of(line)) is not None and spec.target.kind == "local"
    return words[:1] == ["meshmark"] and words[1] in OFFLINE


def run_lines(lines):
    script = "\n".join([f'PATH={shlex.quote(str(Path(MESHMARK).parent))}:"$PATH"', *lines])
    done = subprocess.run(["sh", "-exc", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_specs_in_commands_are_valid():
    specs = [spec for page in PAGES for line in shell_lines(page) if (spec := spec_of(line))]

    assert {spec.target.kind for spec in specs} == {"local", "job", "jobset", "ray", "batch"}


def test_every_command_and_spec_key_is_documented():
    text = "\n".join(PAGES.values())

    assert [name for name in APP.commands if f"`{name}" not in PAGES[ROOT / "docs/commands.md"]] == []
    assert [key for key in schema.all_keys(Spec) if not re.search(rf"\b{key.rpartition('.')[2]}\b", text)] == []


def test_the_example_spec_is_valid():
    assert load_spec(blocks(ROOT / "docs/spec.md", "yaml")[0]).name == "nightly"


def save_files(page):
    """Writes out the blocks that begin with a file's name as a comment."""
    for text in blocks(page, "(?:python|yaml)"):
        if name := re.match(r"# (\w+\.\w+)\n", text):
            Path(name[1]).write_text(text)


def test_the_laptop_example_prints_the_steps_that_its_spec_asks_for():
    save_files(ROOT / "docs/your-program.md")
    workload = load_spec("toy.yaml").workload

    lines = run_lines([f"DELAY=0 {shlex.join(workload.command)}"]).splitlines()

    assert [make_parser(workload.parser)(LogLine(0, line)).step for line in lines] == [*range(1, workload.steps + 1)]


@pytest.mark.optin
def test_the_laptop_examples_slowdown_is_caught():
    save_files(page := ROOT / "docs/your-program.md")

    printed = run_lines(["set +e", blocks(page, "sh")[0], "[ $? = 3 ]"])

    assert re.findall(r"^(PASSED|REGRESSED) ", printed, re.MULTILINE) == ["PASSED"] * 3 + ["REGRESSED"]
    assert "env.DELAY" in printed


def test_the_readmes_commands_run():
    printed = run_lines(line for line in shell_lines(ROOT / "README.md") if not line.startswith("make "))

    assert "all-reduce of 6" in printed
    assert Path("pipeline.yaml").is_file()


@pytest.mark.optin
@pytest.mark.timeout(1200)
def test_the_manuals_local_commands_run():
    Path("corpus.txt").write_text("\n".join(PAGES.values()))
    rows = [f"a,2026-01-{day:02},{1 + day % 3 / 100},resnet,{day},{900 + day % 3}" for day in range(1, 21)]
    Path("runs.csv").write_text("\n".join(["name,time,step_time_s,model,build,images_per_s", *rows]))
    lines = [line for page in PAGES if page.name != "README.md" for line in shell_lines(page) if is_local(line)]

    printed = run_lines(sorted(dict.fromkeys(lines), key=lambda line: not line.startswith("meshmark run")))

    assert printed.count("PASSED") >= sum(line.startswith("meshmark run") for line in lines) > 0
    assert "after 1 restart" in printed
    assert Path("out.html").is_file()
