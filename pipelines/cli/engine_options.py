"""The options of commands that talk to a remote engine."""

from typing import Annotated

import typer

from pipelines.cli import completion

RemoteEngineOption = Annotated[
    str,
    typer.Option(
        "--engine", metavar="vertex|kfp", help="Where the pipeline runs.", autocompletion=completion.remote_engines
    ),
]
EndpointOption = Annotated[
    str | None, typer.Option("--endpoint", metavar="URL", help="The address of KFP. By default engine.endpoint.")
]


def with_endpoint(overrides: list[str] | None, endpoint: str | None) -> list[str]:
    return [*(overrides or ()), *([f"engine.endpoint={endpoint}"] if endpoint else [])]
