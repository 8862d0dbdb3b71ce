"""The git repository of a spec's source: its revisions, its commits, and scratch checkouts of them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from components.connect.secrets import resolve_secret
from components.core.errors import BadInputError
from components.core.scratch import scratch_folder
from components.images import git
from components.images.archive import write_entries
from components.images.context import Tree
from components.images.ignore import GitIgnore, refuse_unmatched
from components.spec.image import source_kind
from components.spec.model import Spec
from components.store.result import Commit


class Repository:
    def __init__(self, folder: Path, label: str) -> None:
        self._folder, self._label = folder, label

    def resolve(self, revision: str) -> str:
        """The full id of a commit."""
        found = git.output(self._folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        if not found:
            raise BadInputError(
                f"The repository of {self._label} has no revision {revision!r}. Give a branch, a tag or a commit that "
                "it has. In a shallow clone, run `git fetch --unshallow` first."
            )
        return found.strip()

    def commits(self, old: str, new: str) -> list[Commit]:
        """Those that `new` has and `old` lacks, parents first."""
        form = ("-z", "--no-show-signature", "--format=%H%n%P%n%an%n%s", "--topo-order", "--reverse")
        said = git.output(self._folder, "log", *form, f"{self.resolve(old)}..{self.resolve(new)}", "--")
        rows = (each.encode(errors="replace").decode().split("\n", 3) for each in said.split("\0") if each)
        return [Commit(id=row[0], parents=row[1].split(), author=row[2], subject=row[3]) for row in rows]


@contextmanager
def open_repository(spec: Spec) -> Iterator[Repository]:
    """That of `image.source`, or else of the working directory."""
    source = spec.image.source or "."
    if source_kind(source) != "git":
        yield Repository(work_tree(spec), _label(spec))
        return
    with scratch_folder() as folder:
        git.mirror(source, folder, token=_token(spec))
        yield Repository(folder, source)


def work_tree(spec: Spec) -> Path:
    """The top of the repository on this machine that holds the source."""
    if not (top := git.output(source_folder(spec), "rev-parse", "--show-toplevel")):
        raise BadInputError(
            f"Revisions need a git repository, and {_label(spec)} is in none. "
            "Run this inside one, or set image.source to a repository's folder or URL."
        )
    return Path(top.removesuffix("\n"))


def check_out(spec: Spec, folder: Path, check: Callable[[], None]) -> Path:
    """Puts the spec's revision in `folder`, and returns the source's own place in there."""
    source, revision = spec.image.source or ".", spec.image.revision
    if source_kind(source) == "git":
        git.fetch(source, revision, folder, token=_token(spec), check=check)
        return folder
    top = work_tree(spec)
    git.fetch(str(top), Repository(top, _label(spec)).resolve(revision or "HEAD"), folder, token=None, check=check)
    _copy_included(spec, folder / source_folder(spec).relative_to(top))
    # The local target runs a program in the working directory, whatever the source is.
    runs_here = spec.target.is_local and Path.cwd().is_relative_to(top)
    inside = (Path.cwd() if runs_here else source_folder(spec)).relative_to(top)
    if not (folder / inside).is_dir():
        raise BadInputError(f"Revision {revision} has no folder {inside}. Run this from a folder that it has.")
    return folder / inside


def _copy_included(spec: Spec, folder: Path) -> None:
    """No revision has the files of `image.include`, so each gets those that are in the work tree now."""
    if not spec.image.include:
        return
    source = source_folder(spec)
    ignore = GitIgnore(source, spec.image.include)
    entries = Tree(source, label=_label(spec), git=ignore).entries(spec.image.max_source_mb)
    refuse_unmatched(spec.image.include, [each.name for each in entries], _label(spec))
    write_entries(
        (each for each in entries if ignore.is_ignored(each.name) and not os.path.lexists(folder / each.name)), folder
    )


def source_folder(spec: Spec) -> Path:
    return Path(spec.image.source or ".").expanduser().resolve()


def _label(spec: Spec) -> str:
    return spec.image.source or "the working directory"


def _token(spec: Spec) -> str | None:
    return resolve_secret(spec.image.git_token, spec) if spec.image.git_token else None
