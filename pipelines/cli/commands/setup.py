"""Commands that prepare a site: setup, site and make-bucket."""

from typing import Annotated

import typer

from components.spec.document import parse_document, with_json_types
from components.spec.load import SITE_FILE
from pipelines.api.setup import change_site, prepare_bucket, set_up
from pipelines.cli import completion
from pipelines.cli.options import (
    DryRunOption,
    EndpointOption,
    JsonOption,
    OverridesArgument,
    SpecArgument,
    with_endpoint,
)
from pipelines.cli.output import print_json, say, warn
from pipelines.engines.registry import ENGINES
from pipelines.setup.layout import Choices, choose_layout


def setup(
    spec: SpecArgument,
    overrides: OverridesArgument = None,
    engine: Annotated[
        str | None,
        typer.Option(
            metavar="|".join(ENGINES),
            help="By default vertex with a project, and else kfp.",
            autocompletion=completion.engines,
        ),
    ] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Run the script instead of printing it.")] = False,
    teardown: Annotated[
        bool, typer.Option("--teardown", help="The script that removes what setup made for this spec alone.")
    ] = False,
    everything: Annotated[
        bool,
        typer.Option("--all", help="With --teardown: also what specs share, such as the cluster, if setup made it."),
    ] = False,
    zone: Annotated[
        str | None,
        typer.Option(help="Where the nodes are. By default a zone of the region that has the hardware."),
    ] = None,
    endpoint: EndpointOption = None,
    kfp_namespace: Annotated[str, typer.Option(help="Where a standalone KFP is installed.")] = "kubeflow",
    s3_endpoint: Annotated[str | None, typer.Option(metavar="URL", help="The S3 server, as pods reach it.")] = None,
    steps_base: Annotated[str | None, typer.Option(metavar="IMAGE", help="The base of the steps image.")] = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """The script is safe to run again, and leaves whatever exists as it is, but may raise its own queue's quota. Run
    setup once for each spec with other hardware or another target.

    `--engine local` prepares Google Cloud for a pipeline that runs on this machine and starts hosts on GKE.
    """
    choices = Choices(
        engine=engine,
        zone=zone,
        s3_endpoint=s3_endpoint,
        kfp_namespace=kfp_namespace,
        steps_base=steps_base,
        teardown=teardown,
        everything=everything,
    )
    layout = choose_layout(spec, with_endpoint(overrides, endpoint), choices)
    done = set_up(layout, say, warn, teardown=teardown, apply=apply, dry_run=dry_run)
    if as_json:
        print_json(vars(done))
    elif not done.applied:
        print(done.script, end="")
        say("The script has not run, so no project or cluster has changed. Read it, then run it, or add --apply.")
    else:
        print("Removed." if teardown else f"Ready. Next: meshmark run SPEC --engine {done.engine}")


def site(changes: OverridesArgument = None, dry_run: DryRunOption = False, as_json: JsonOption = False) -> None:
    """KEY=null removes a key, even a misspelt one. The file is written anew without your comments, and one that had any
    is kept as `meshmark.yaml.bak`, or `.bak2` and so on if that exists. A `yaml-language-server` line stays.
    """
    text, changed = change_site(changes or (), warn, dry_run=dry_run)
    if as_json:
        print_json(with_json_types(parse_document(text, SITE_FILE) or {}))
    elif changes and not dry_run:
        print(f"Wrote {SITE_FILE}" if changed else f"{SITE_FILE} says so already.")
    else:
        print(text or f"# There is no {SITE_FILE} here. `meshmark setup` writes one.\n", end="")


def make_bucket(
    uri: Annotated[str, typer.Argument(metavar="s3://BUCKET", help="The bucket to create.")],
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    prepare_bucket(uri, dry_run=dry_run)
    if as_json:
        print_json({"results": uri, "dry_run": dry_run})
    else:
        print(f"Would create the bucket of {uri}." if dry_run else f"{uri} can hold results.")
