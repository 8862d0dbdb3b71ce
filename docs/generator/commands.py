"""The page of commands, from the command line's parser and the pipeline's signature."""

from collections.abc import Iterator
from enum import Enum
from typing import Any, Literal, get_args, get_origin

from docs.generator import markdown
from pipelines.cli.commands import PANELS
from pipelines.cli.main import load_command
from pipelines.dag.pipeline import make_pipeline

_OFFERED = """\
## What is public

Later releases keep these working:

- The commands and flags below, their [exit codes](results.md#outcomes-and-exit-codes), and the documented
  [fields of their JSON](results.md#fields)
- The [spec's keys](spec-keys.md), the presets' names, and the [pipeline's parameters](#pipeline-parameters)
- The [variables that hosts are given](your-program.md#what-each-host-is-told)
- Everything stored: specs, results, logs, history and checkpoints

Everything else may change: Python modules, the wording of messages, plain output, manifests, and the steps' inputs.

Progress goes to standard error. A reader that leaves early, as in `| head -1`, neither stops a run nor changes an exit
code. `meshmark --version` prints the version, and `meshmark --install-completion` sets up the shell's completion."""


def page() -> str:
    blocks = [_OFFERED]
    for panel, commands in PANELS.items():
        blocks.append(f"## {panel}")
        for name in commands:
            blocks += _command(f"meshmark {name}", load_command(name))
    blocks += [
        "## Pipeline parameters",
        "`meshmark compile` sets their defaults. The pipeline also has [outputs](component.md).",
        _pipeline_parameters(),
    ]
    return markdown.page("Commands", "the commands' help texts", blocks)


def _command(path: str, command: Any) -> Iterator[str]:
    if hasattr(command, "commands"):
        for name, each in command.commands.items():
            yield from _command(f"{path} {name}", each)
        return
    yield f"### {path}"
    yield f"`{' '.join([path, *command.collect_usage_pieces(command.context_class(command))])}`"
    yield markdown.with_links(command.help)
    yield markdown.items(_parameter(path, each) for each in command.params if not each.hidden)


def _parameter(path: str, parameter: Any) -> str:
    if not parameter.help:
        raise ValueError(f"{parameter.opts[0]} of `{path}` has no help text. Give it one.")
    if parameter.param_type_name == "argument":
        return markdown.item(f"`{parameter.metavar or parameter.name.upper()}`", parameter.help)
    value = "" if parameter.is_flag else f" {_value(parameter)}"
    term = markdown.code(f"{flag}{value}" for flag in (*parameter.opts, *parameter.secondary_opts))
    if parameter.required:
        term += " (required)"
    elif not parameter.is_flag and parameter.default not in (None, ""):
        term += f" (default `{parameter.default}`)"
    return markdown.item(term, parameter.help)


def _value(option: Any) -> str:
    kind = option.type_descriptor.annotation
    if get_origin(kind) is Literal:
        return "|".join(get_args(kind))
    if isinstance(kind, type) and issubclass(kind, Enum):
        return "|".join(each.value for each in kind)
    return str(option.metavar or max(option.opts, key=len).lstrip("-").upper().replace("-", "_"))


def _pipeline_parameters() -> str:
    pipeline = make_pipeline(steps_image="steps", default_spec="", compiled_overrides="", default_site="")
    return markdown.items(
        markdown.item(f"`{name}`", each.description) for name, each in pipeline.component_spec.inputs.items()
    )
