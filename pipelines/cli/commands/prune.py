"""`meshmark prune`."""

from typing import Annotated

import typer
from rich.filesize import decimal

from pipelines.api.results import open_results
from pipelines.api.runs import prune_store
from pipelines.cli.options import DryRunOption, JsonOption, ResultsOption
from pipelines.cli.output import print_json, warn


def prune(
    older_than: Annotated[
        str, typer.Option(metavar="DURATION", help="How long ago a run must have ended, such as 90d, 12h or 30min.")
    ],
    results: ResultsOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Reports stay too. It spares a run that is under way, and one that belongs to an experiment or a suite that is.
    It also spares a run whose folder the spec of any newer or unfinished run names, as for a checkpoint. It stays
    inside the runs' own folders, so uploaded sources and the engine's artifacts stay.

    It may be interrupted at any time: running it again finishes the work.
    """
    removed = []
    for each in prune_store(open_results(results, warn), older_than, warn, dry_run=dry_run):
        removed.append(each)
        if not as_json:
            print(f"{each.run_id}: {', '.join(each.parts)} ({decimal(each.bytes)})", flush=True)
    total = sum(each.bytes for each in removed)
    if as_json:
        print_json({"dry_run": dry_run, "removed": [each._asdict() for each in removed], "bytes": total})
    elif removed:
        print(f"{'Would remove' if dry_run else 'Removed'} {decimal(total)} in all.")
    else:
        print(f"Nothing older than {older_than} is left to remove.")
