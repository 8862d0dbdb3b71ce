"""The arguments and options that several commands share."""

from typing import Annotated

import typer

from pipelines.cli import completion
from pipelines.engines.registry import ENGINES, remote_engines

RUN_HELP = (
    "The first of these that fits: a run id, `latest`, the start of one id, a benchmark's name for its newest run, "
    "or the end of one id (4 characters or more)."
)

SpecArgument = Annotated[
    str,
    typer.Argument(
        metavar="SPEC",
        help="A preset's name, a YAML or JSON file, a URI, or the text itself.",
        autocompletion=completion.specs,
    ),
]
OverridesArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[KEY=VALUE]...",
        help="Changes to the spec, such as hardware.hosts=4.",
        autocompletion=completion.spec_keys,
    ),
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP, autocompletion=completion.runs)]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
FrozenOption = Annotated[
    bool, typer.Option("--frozen", help="Accept that every run tests the source or image as it is now.")
]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and do nothing.")]
ResultsOption = Annotated[
    str | None, typer.Option("--results", help="The results store. By default the site file's, or else .meshmark.")
]
EngineOption = Annotated[
    str, typer.Option(metavar="|".join(ENGINES), help="Where the pipeline runs.", autocompletion=completion.engines)
]
RemoteEngineOption = Annotated[
    str,
    typer.Option(
        "--engine", metavar="|".join(remote_engines()), help="Where the pipeline runs.", autocompletion=remote_engines
    ),
]
EndpointOption = Annotated[
    str | None, typer.Option("--endpoint", metavar="URL", help="The address of KFP. By default engine.endpoint.")
]
DetachOption = Annotated[bool, typer.Option("--detach", help="On a remote engine: submit, and return at once.")]
VerboseOption = Annotated[bool, typer.Option("--verbose", "-v", help="Show the engine's and the hosts' output.")]


def with_endpoint(overrides: list[str] | None, endpoint: str | None) -> list[str]:
    return [*(overrides or ()), *([f"engine.endpoint={endpoint}"] if endpoint else [])]
