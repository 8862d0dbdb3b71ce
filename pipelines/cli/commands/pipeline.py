"""Commands that take a spec: run, plan, check, compile and presets."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from components.errors import BadInputError
from pipelines.cli import completion
from pipelines.cli.common import JsonOption, OverridesArgument, SpecArgument, console, print_json
from pipelines.cli.engine_options import EndpointOption, with_endpoint
from pipelines.cli.site_notes import with_store_origin
from pipelines.cli.tables import warn
from pipelines.compile import (
    DEFAULT_SPEC,
    DEFAULT_STEPS_IMAGE,
    compile_pipeline,
    left_out_of_pipeline,
    missing_from_site,
)

if TYPE_CHECKING:
    from components.spec.model import Spec

commands = typer.Typer()
_PANEL = "Run a benchmark"
_EXAMPLE_RUN_ID = "run-id"


@commands.command(rich_help_panel=_PANEL)
def run(
    ctx: typer.Context,
    spec: SpecArgument,
    overrides: OverridesArgument = None,
    engine: Annotated[
        str,
        typer.Option(metavar="local|vertex|kfp", help="Where the pipeline runs.", autocompletion=completion.engines),
    ] = "local",
    endpoint: EndpointOption = None,
    detach: Annotated[bool, typer.Option("--detach", help="On a remote engine: submit, and return at once.")] = False,
    run_id: Annotated[str | None, typer.Option(help="The run's name in the store. By default, a new one.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show the engine's and the hosts' output.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Needs --engine vertex or kfp: print the request, and send nothing.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run the compiled pipeline and follow it. The exit code gives the outcome."""
    from pipelines.engines.local_process import EngineProcess

    # It loads on another core while this process loads the spec.
    started = ctx.with_resource(closing(EngineProcess())) if engine == "local" else None
    from components.spec.load import load_spec
    from pipelines.cli.execute import checked_engine, execute, new_run_id
    from pipelines.cli.summary import print_summary

    if endpoint and checked_engine(engine) != "kfp":
        raise BadInputError("--endpoint is the address of KFP. Add --engine kfp.")
    if (detach or dry_run) and checked_engine(engine) == "local":
        raise BadInputError(
            "--detach and --dry-run need --engine vertex or kfp. A local pipeline lives in this process, "
            "and `meshmark plan` shows what it would create."
        )
    resolved = load_spec(spec, with_endpoint(overrides, endpoint))
    if dry_run or detach:
        (_preview if dry_run else _detach)(resolved, engine, run_id or new_run_id(), as_json)
        return
    result = execute(resolved, engine=engine, run_id=run_id, verbose=verbose, started=started)
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        print_summary(result)
    raise typer.Exit(result.outcome.exit_code)


def _preview(spec: "Spec", engine: str, run_id: str, as_json: bool) -> None:
    from pipelines.engines.remote import preview

    request, warnings = preview(spec, engine, run_id)
    print_json({"engine": engine, "dry_run": True, "request": request, "warnings": warnings} if as_json else request)
    for warning in warnings:
        warn(warning)


def _detach(spec: "Spec", engine: str, run_id: str, as_json: bool) -> None:
    from pipelines.cli.signals import interruptible
    from pipelines.engines.remote import submit

    with interruptible("submitting the run", received=[]):
        started, opened, submission = submit(spec, engine, run_id)
    if as_json:
        about = {"engine": engine, "engine_id": submission.id, "link": submission.link}
        print_json({"name": spec.name, "run_id": started.id, "results": spec.results, **about})
    else:
        print(f"Run {started.id} is on {opened.title}: {submission.link}")
        print(f"`meshmark show`, `logs` and `cancel` take: {started.id} --results {spec.results}")


@commands.command(rich_help_panel=_PANEL)
def plan(
    spec: SpecArgument,
    overrides: OverridesArgument = None,
    compile_step: Annotated[
        bool, typer.Option("--compile", help="Also compile the training step here, for the compiler's memory figure.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what would be created, offline."""
    from components.credentials import exposure_warnings
    from components.images.step import describe_image
    from components.readiness import prospective_gang
    from components.spec.load import load_spec
    from components.targets.base import open_target
    from components.workloads.base import open_workload

    resolved = load_spec(spec, overrides or ())
    planned: dict[str, Any] = {
        "spec": resolved.model_dump(mode="json", exclude_none=True),
        "manifests": open_target(resolved).manifests(prospective_gang(resolved, _EXAMPLE_RUN_ID)),
        "hardware": resolved.machines.to_json(),
        "image": describe_image(resolved),
        **open_workload(resolved).describe(),
    }
    if exposed := exposure_warnings(resolved):
        planned["warnings"] = [*planned.get("warnings", []), *exposed]
    if compile_step:
        from components.workloads.fit import compile_for_target

        planned["compiled"] = compile_for_target(resolved)
    if as_json:
        print_json(planned)
        return
    import yaml

    warnings = [*planned.pop("warnings", []), *planned["image"].pop("warnings", [])]
    print(yaml.safe_dump(planned, sort_keys=False, allow_unicode=True, width=120), end="")
    if memory := planned.get("memory"):
        print(_memory_in_words(memory), file=sys.stderr)
    for warning in warnings:
        warn(warning)


def _memory_in_words(memory: dict[str, Any]) -> str:
    needed, room = memory["estimate_bytes"], memory.get("device_bytes")
    size = f"{needed / 2**30:,.1f} GiB" if needed >= 2**30 else f"{needed / 2**20:,.1f} MiB"
    share = f", which is {needed / room:.0%} of its {room / 2**30:,.0f} GiB" if room else ""
    return f"Memory: a step needs about {size} on each device{share}."


@commands.command(rich_help_panel=_PANEL)
def check(spec: SpecArgument, overrides: OverridesArgument = None, as_json: JsonOption = False) -> None:
    """Say whether the target can run this spec now, and if not, how to fix it. Exits 4 if it cannot."""
    from components.outcome import Outcome
    from components.readiness import check_readiness, obstacles, prospective_gang
    from components.spec.load import load_spec
    from components.targets.base import open_target

    resolved = load_spec(spec, overrides or ())
    findings = check_readiness(resolved, open_target(resolved), prospective_gang(resolved, _EXAMPLE_RUN_ID))
    ready = not obstacles(findings)
    if as_json:
        print_json({"ready": ready, "findings": [vars(finding) for finding in findings]})
    else:
        out = console()
        for finding in findings:
            style = {"ok": None, "never": "red"}.get(finding.level, "yellow")
            store_failed = (finding.subject, finding.level) == ("results", "never")
            message = with_store_origin(finding.message, resolved.results) if store_failed else finding.message
            out.print(f"{finding.level:<8} {finding.subject}: {message}", style=style, soft_wrap=True)
            if finding.fix:
                out.print(f"{'':<8} Fix: {finding.fix}", soft_wrap=True)
        warned = any(finding.level == "warning" for finding in findings)
        verdict = "Ready, unless a warning above applies." if warned else "Ready."
        out.print(verdict if ready else "Not ready.", style="bold")
    raise typer.Exit(0 if ready else Outcome.UNAVAILABLE.exit_code)


@commands.command("compile", rich_help_panel=_PANEL)
def compile_command(
    spec: SpecArgument = DEFAULT_SPEC,
    overrides: OverridesArgument = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("pipeline.yaml"),
    steps_image: Annotated[
        str | None, typer.Option(help="The image in which a remote engine runs the steps. By default the site file's.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write the pipeline as YAML, with SPEC as the default of its `spec` parameter."""
    from components.steps.portable import never_uploaded, tied_to_this_machine

    if "=" in spec and ":" not in spec.partition("=")[0] and not Path(spec[:255]).exists():
        spec, overrides = DEFAULT_SPEC, [spec, *(overrides or ())]
    resolved = compile_pipeline(output, spec, overrides or (), steps_image)
    missing = [*tied_to_this_machine(resolved), *missing_from_site(resolved), *never_uploaded(resolved)]
    withheld = left_out_of_pipeline(resolved)
    for warning in withheld:
        warn(f"The plan step will refuse this YAML. {warning}")
    if as_json:
        image = resolved.engine.steps_image or DEFAULT_STEPS_IMAGE
        print_json({"pipeline": str(output), "steps_image": image, "missing": missing + withheld})
        return
    print(f"Wrote {output}")
    if missing:
        lines = ["It cannot run on Vertex or in-cluster KFP as it stands:", *missing]
        console(stderr=True).print("\n  - ".join(lines), style="yellow", soft_wrap=True)


@commands.command("presets", rich_help_panel=_PANEL)
def list_presets(
    name: Annotated[
        str | None,
        typer.Argument(help="Print this preset, as a spec to start from.", autocompletion=completion.preset_names),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the built-in specs, or print one."""
    from components.spec.load import presets
    from components.text import near_match

    texts = {each: path.read_text(encoding="utf-8") for each, path in presets().items()}
    if name is not None and name.lower() not in texts:
        raise BadInputError(
            f"There is no preset {name!r}.{near_match(name, texts)} The presets are {', '.join(texts)}."
        )
    found = [
        {"name": each, "description": text.partition("\n")[0].lstrip("# "), "text": text}
        for each, text in texts.items()
        if name is None or each == name.lower()
    ]
    if as_json:
        print_json(found if name is None else found[0])
    elif name is not None:
        print(found[0]["text"], end="")
    else:
        width = max(map(len, texts))
        print("\n".join(f"{each['name']:<{width}}  {each['description']}" for each in found))


@commands.command(rich_help_panel=_PANEL)
def schema() -> None:
    """Print the spec's JSON Schema, for editors."""
    from components.spec.editor_schema import editor_schema

    print_json(editor_schema())
