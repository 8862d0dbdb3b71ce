"""Commands that prepare a site: setup, site and make-bucket."""

import sys
from typing import Annotated

import typer

from components.errors import BadInputError, UnavailableError
from pipelines.cli import completion
from pipelines.cli.common import DryRunOption, JsonOption, OverridesArgument, SpecArgument, print_json
from pipelines.cli.engine_options import EndpointOption, with_endpoint
from pipelines.cli.site_notes import new_defaults
from pipelines.cli.tables import warn

commands = typer.Typer()
_PANEL = "Prepare a site"


@commands.command(rich_help_panel=_PANEL)
def setup(
    spec: SpecArgument,
    overrides: OverridesArgument = None,
    engine: Annotated[
        str | None,
        typer.Option(
            metavar="vertex|kfp|local",
            help="By default vertex with a project, and else kfp.",
            autocompletion=completion.engines,
        ),
    ] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Run the script instead of printing it.")] = False,
    teardown: Annotated[bool, typer.Option("--teardown", help="The script that removes what setup made.")] = False,
    zone: Annotated[str | None, typer.Option(help="Where the nodes are. By default zone b of cloud.region.")] = None,
    endpoint: EndpointOption = None,
    kfp_namespace: Annotated[str, typer.Option(help="Where a standalone KFP is installed.")] = "kubeflow",
    s3_endpoint: Annotated[str | None, typer.Option(metavar="URL", help="The S3 server, as pods reach it.")] = None,
    steps_base: Annotated[str | None, typer.Option(metavar="IMAGE", help="The base of the steps image.")] = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Print a script that prepares a Google Cloud project or a KFP installation for SPEC, and write meshmark.yaml."""
    from components.spec.load import SITE_FILE
    from pipelines.cli.execute import checked_engine
    from pipelines.setup.layout import Choices, lay_out, left_to_the_user
    from pipelines.setup.script import setup_script, teardown_script
    from pipelines.setup.site_file import site_with

    choices = Choices(
        engine=engine and checked_engine(engine),
        zone=zone,
        s3_endpoint=s3_endpoint,
        kfp_namespace=kfp_namespace,
        steps_base=steps_base,
    )
    layout = lay_out(spec, with_endpoint(overrides, endpoint), choices)
    script, site = (teardown_script if teardown else setup_script)(layout), site_with(layout.site_words)
    warnings = [] if teardown else list(left_to_the_user(layout))
    for warning in warnings:
        warn(warning)
    if not (teardown or dry_run) and _write_site(site):
        print(f"Wrote {SITE_FILE}. {new_defaults(layout.site_words)}", file=sys.stderr)
    if applied := apply and not dry_run:
        _run(script)
    if as_json:
        site = site_with([]) if applied else site
        print_json({"engine": layout.engine, "script": script, "site": site, "applied": applied, "warnings": warnings})
    elif not applied:
        print(script, end="")
        print("Nothing was created or removed. Read the script, then run it, or add --apply.", file=sys.stderr)
    else:
        print("Removed." if teardown else f"Ready. Next: meshmark run SPEC --engine {layout.engine}")


def _write_site(text: str) -> bool:
    from components.credentials import exposure_warnings
    from components.spec.document import NO_SPEC
    from components.spec.load import SITE_FILE, load_spec, read_site
    from pipelines.setup.site_file import BACKUP, has_comments, write_site

    had_comments = has_comments(read_site())
    if (changed := write_site(text)) and had_comments:
        warn(f"The comments in {SITE_FILE} were not kept. The file as it was is now {BACKUP}.")
    for warning in exposure_warnings(load_spec(NO_SPEC, site=text)) if changed else ():
        warn(warning)
    return changed


def _run(script: str) -> None:
    import os
    import subprocess
    import tempfile
    from pathlib import Path

    # The script calls meshmark, which need not be on the user's PATH.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="meshmark-setup-", suffix=".sh") as file:
        file.write(script)
        file.flush()
        try:
            done = subprocess.run(["bash", file.name], stdout=sys.stderr, env=os.environ | {"PATH": path}, check=False)
        except FileNotFoundError:
            raise UnavailableError("The script needs bash, which is not on PATH. Install it.") from None
    if done.returncode:
        raise UnavailableError(
            "The script stopped at the error above. Mend that and run the same command again: what is done is kept."
        )


@commands.command(rich_help_panel=_PANEL)
def site(changes: OverridesArgument = None, dry_run: DryRunOption = False, as_json: JsonOption = False) -> None:
    """Change keys of the site file, meshmark.yaml, or print it. KEY=null removes a key."""
    from components.spec.document import parse_document, with_json_types
    from components.spec.load import SITE_FILE
    from pipelines.setup.site_file import site_with

    text = site_with(changes or ())
    changed = bool(changes) and not dry_run and _write_site(text)
    if as_json:
        print_json(with_json_types(parse_document(text, SITE_FILE) or {}))
    elif changes and not dry_run:
        print(f"Wrote {SITE_FILE}" if changed else f"{SITE_FILE} says so already.")
    else:
        print(text or f"# There is no {SITE_FILE} here. `meshmark setup` writes one.\n", end="")


@commands.command("make-bucket", rich_help_panel=_PANEL)
def make_bucket(
    uri: Annotated[str, typer.Argument(metavar="s3://BUCKET")],
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Create an S3 bucket unless it exists, and check that its server can hold results."""
    if not uri.startswith("s3://") or not uri.removeprefix("s3://").strip("/"):
        raise BadInputError("Give s3://BUCKET. For Cloud Storage, run `gcloud storage buckets create gs://BUCKET`.")
    if not dry_run:
        from components.store.bucket import Bucket

        Bucket(uri.rstrip("/")).prepare()
    if as_json:
        print_json({"results": uri, "dry_run": dry_run})
    else:
        print(f"Would create the bucket of {uri}." if dry_run else f"{uri} can hold results.")
