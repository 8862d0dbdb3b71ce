"""The user's source, from a directory, an archive or a git URL, as one list of entries."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from components.core.blobs.base import Blobs, is_remote
from components.core.blobs.store import open_blobs
from components.core.errors import BadInputError, UnavailableError
from components.core.scratch import scratch_folder
from components.core.text import near_match
from components.images import archive, git
from components.images.context import ContextFile, Tree
from components.images.ignore import GitIgnore, refuse_unmatched
from components.images.repository import check_out, source_folder
from components.spec.image import source_kind
from components.spec.model import Spec

_UNCOMMITTED = "MESHMARK.uncommitted_changes"
_LINKS = "MESHMARK.links_left_out"
_IGNORED = "MESHMARK.ignored_by_git"
# An archive may hold more than its ignore files let through, but not without bound.
_ARCHIVE_ALLOWANCE = 4


@dataclass(frozen=True)
class Source:
    entries: list[ContextFile]
    control_files: list[ContextFile]
    dockerfile: str | None  # Its text.
    facts: dict[str, Any]  # For the result's environment.
    ignored: list[str]  # The first of the paths that were left out because git ignores them.


def read_source(spec: Spec, check: Callable[[], None] = lambda: None) -> Source:
    location = spec.image.source_location or "."
    if source_kind(location) == "disk" and not spec.image.revision and Path(location).expanduser().is_dir():
        return _from_folder(spec, Path(location).expanduser())
    try:
        with scratch_folder() as scratch:
            if spec.image.is_from_git:
                return _from_folder(spec, check_out(spec, scratch, check))
            limit_mb = spec.image.max_source_mb * _ARCHIVE_ALLOWANCE
            headers = archive.unpack(_download(location), scratch, label=location, limit_mb=limit_mb)
            return _from_folder(spec, scratch, headers)
    except OSError as error:
        raise UnavailableError(
            f"Cannot unpack {location}: {error.strerror}. Set TMPDIR to a place with room."
        ) from None


def upload_source(spec: Spec, blobs: Blobs) -> str:
    """Stores the source as an archive that builds the same image, and returns where."""
    source = read_source(spec)
    headers = _headers_for(source.facts) | ({_IGNORED: "\n".join(source.ignored)} if source.ignored else {})
    data = archive.pack([*source.control_files, *source.entries], headers)
    return store_archive(blobs, data)


def archive_name(data: bytes) -> str:
    """Made from the content, so that an archive is sent once and never changes under a schedule."""
    return f"sources/{hashlib.sha256(data).hexdigest()}.tar.gz"


def store_archive(blobs: Blobs, data: bytes) -> str:
    name = archive_name(data)
    folder, _, file = name.partition("/")
    if file not in blobs.children(folder):
        blobs.write(name, data)
    return blobs.uri(name)


def _from_folder(spec: Spec, folder: Path, headers: dict[str, str] | None = None) -> Source:
    """`headers` are those of an archive, whose files were chosen when it was packed."""
    label, dockerfile = spec.image.source_location or ".", spec.image.dockerfile_path
    results = None if is_remote(spec.results) else Path(spec.results).resolve()
    include = spec.image.include or ()
    ignore = GitIgnore(folder, include) if headers is None else None
    tree = Tree(
        folder, label=label, dockerfile=dockerfile, results=results, git=ignore, env_file=_env_file_in(spec, folder)
    )
    if dockerfile and tree.dockerfile is None:
        others = [str(path.relative_to(folder)) for glob in ("*", "*/*") for path in folder.glob(f"{glob}ockerfile*")]
        raise BadInputError(
            f"There is no {dockerfile} in the source {label}.{near_match(dockerfile, others)} "
            "Set image.source and image.dockerfile; or set image.base to lay the source over an image."
        )
    entries = tree.entries(spec.image.max_source_mb)
    refuse_unmatched(include, [entry.name for entry in entries], label)
    if headers is not None:
        facts, ignored = _facts_in(headers), list(filter(None, headers.get(_IGNORED, "").split("\n")))
    else:
        ignored = sorted(tree.ignored_by_git)[:200]
        control_names = {entry.name for entry in tree.control_files}
        facts = git.commit_facts(folder, lambda name: name in control_names or tree.includes(name))
    if tree.links_left_out:
        facts = {**facts, "links_left_out": sorted(tree.links_left_out)[:20]}
    return Source(entries, tree.control_files, tree.dockerfile, facts, ignored)


def _env_file_in(spec: Spec, folder: Path) -> Path | None:
    """Where the spec's env file would be in `folder`, which is the source or a checkout of it."""
    source, read = source_folder(spec), spec.origin and spec.origin.env_file
    return folder.resolve() / Path(read).relative_to(source) if read and Path(read).is_relative_to(source) else None


def _download(location: str) -> bytes:
    folder, _, name = location.rpartition("/")
    data = open_blobs(folder or ("/" if location.startswith("/") else ".")).read(name)
    if data is None:
        raise BadInputError(f"There is no directory or archive at {location}. Check image.source.")
    return data


def _headers_for(facts: dict[str, Any]) -> dict[str, str]:
    headers = {_LINKS: "\n".join(facts["links_left_out"])} if "links_left_out" in facts else {}
    if "commit" in facts:
        headers |= {"comment": facts["commit"], _UNCOMMITTED: str(facts["uncommitted_changes"]).lower()}
    return headers


def _facts_in(headers: dict[str, str]) -> dict[str, Any]:
    facts: dict[str, Any] = {"links_left_out": headers[_LINKS].split("\n")} if _LINKS in headers else {}
    if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", headers.get("comment", "")):
        facts |= {"commit": headers["comment"], "uncommitted_changes": headers.get(_UNCOMMITTED) == "true"}
    return facts
