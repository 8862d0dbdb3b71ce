"""Fetching a revision, and asking a work tree which commit it holds."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from components.core.errors import MeshmarkError, UnavailableError
from components.core.redaction.redactor import Redactor
from components.core.scratch import scratch_folder
from components.images.logins import basic_authorization
from components.images.process import Finished, run_watched

_FETCH_S = 900.0
_PULL_LFS = (["lfs", "install", "--local", "--skip-repo"], ["lfs", "pull"])
_AS_COMMITTED = ("-c", "core.autocrlf=false", "-c", "core.hooksPath=/dev/null")  # Whatever the user's settings are.
_NO_SUCH_REVISION = ("couldn't find remote ref", "not our ref", "unadvertised object")
# Set while a git hook runs, these would turn every command here to the hook's repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def fetch(url: str, revision: str | None, folder: Path, *, token: str | None, check: Callable[[], None]) -> None:
    """Checks out what `revision` names now, with its submodules and LFS files, and no history."""
    commands = (
        ["init", "--quiet"],
        ["remote", "add", "--", "origin", url],
        ["fetch", "--quiet", "--depth", "1", "--", "origin", revision or "HEAD"],
        [*_AS_COMMITTED, "checkout", "--quiet", "--detach", "FETCH_HEAD"],
    )
    _download(commands, url, revision, folder, token, check)
    fetch_submodules(url, folder, ".", token=token, check=check)
    if uses_lfs(folder, url):
        _download(_PULL_LFS, url, revision, folder, token, check)


def fetch_submodules(url: str, folder: Path, path: str, *, token: str | None, check: Callable[[], None]) -> None:
    """Those at or under `path`."""
    update = ["submodule", "update", "--quiet", "--init", "--recursive", "--depth", "1", *["--", path] * (path != ".")]
    _download([[*_AS_COMMITTED, *update]], url, None, folder, token, check)
    inside = names(folder, "submodule", "foreach", "--quiet", "--recursive", 'printf "%s\\0" "$displaypath"')
    for each in (folder / name for name in inside if (folder / name).is_relative_to(folder / path)):
        if uses_lfs(each, url):
            _download(_PULL_LFS, url, None, each, token, check)


def uses_lfs(folder: Path, label: str) -> bool:
    """Raises if it does, and git-lfs is missing."""
    if (found := bool(output(folder, "ls-files", "--", ":(attr:filter=lfs)"))) and not shutil.which("git-lfs"):
        raise UnavailableError(f"{label} has Git LFS files, and git-lfs is not installed where this step runs.")
    return found


def run(folder: Path, *words: str, check: Callable[[], None], env: Mapping[str, str] | None = None) -> None:
    """For a checkout from this machine, whose failure says nothing about the revision."""
    folder.mkdir(parents=True, exist_ok=True)
    finished = run_watched(_git(folder, *words), check=check, timeout_s=_FETCH_S, env=_environment() | dict(env or {}))
    if finished.exit_code != 0:
        raise UnavailableError(f"Cannot check the revision out: {_message_of(finished)}.")


def _message_of(finished: Finished) -> str:
    return (" ".join(finished.tail.split())[:400] or f"no answer in {_FETCH_S:.0f} s").rstrip(".")


def ignored_in(folder: Path) -> set[str]:
    """The files that git ignores, or their folders. Outside a repository, `.gitignore` files still hold."""
    words = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    if output(folder, "rev-parse", "--show-toplevel") and not output(folder, "check-ignore", "."):
        said = output(folder, *words)
    elif shutil.which("git"):
        # git will not open another user's repository, so its rules are read through an empty one.
        top = next((each for each in (folder.resolve(), *folder.resolve().parents) if (each / ".git").exists()), None)
        with scratch_folder() as empty:
            output(empty, "init", "--quiet")
            through = f"--git-dir={empty / '.git'}"
            if top is None or output(folder, through, f"--work-tree={top}", "check-ignore", "."):
                top = folder.resolve()
            own = [f"--exclude-from={file}" for file in [top / ".git/info/exclude"] if os.access(file, os.R_OK)]
            said = output(folder, through, f"--work-tree={top}", *words, *own)
    elif (folder / ".gitignore").exists():
        raise UnavailableError(f"git is needed to leave out what {folder / '.gitignore'} lists. Install it.")
    else:
        said = ""
    return {name.rstrip("/") for name in said.split("\0") if name}


def mirror(url: str, folder: Path, *, token: str | None) -> None:
    """Every commit, and no files if the server can leave them out."""
    _download(
        [["clone", "--quiet", "--mirror", "--filter=tree:0", "--", url, "."]], url, None, folder, token, lambda: None
    )


def _download(
    commands: Iterable[list[str]],
    url: str,
    revision: str | None,
    folder: Path,
    token: str | None,
    check: Callable[[], None],
) -> None:
    if not shutil.which("git"):
        raise UnavailableError(f"git is needed to fetch {url}, and it is not installed where this step runs.")
    env = _environment() | authorization(url, token)
    redactor = Redactor(_forms_of(token))
    folder.mkdir(parents=True, exist_ok=True)
    for words in commands:
        finished = run_watched(_git(folder, *words), check=check, timeout_s=_FETCH_S, env=env, redactor=redactor)
        if finished.exit_code == 0:
            continue
        if any(sign in finished.tail for sign in _NO_SUCH_REVISION):
            raise MeshmarkError(
                f"{url} has no {revision or 'HEAD'}. Set image.revision to a branch, a tag or a full commit id."
            )
        raise UnavailableError(
            f"Cannot fetch {url}: {_message_of(finished)}. "
            "Check image.source; a private repository needs image.git_token."
        )


def commit_facts(folder: Path, includes: Callable[[str], bool]) -> dict[str, Any]:
    """The commit, and whether any file that `includes` accepts differs from it. Nothing outside a repository."""
    if not output(folder, "ls-files", "--", ".") or not (commit := output(folder, "rev-parse", "--verify", "HEAD")):
        return {"git_refused": said} if (said := refusal(folder)) else {}
    return {"commit": commit.strip(), "uncommitted_changes": any(map(includes, changed_paths(folder)))}


def changed_paths(folder: Path) -> list[str]:
    """Those that are edited, or new."""
    new = names(folder, "ls-files", "--others", "--exclude-standard", "-z")
    return edited_paths(folder) + [name.rstrip("/") for name in new]


def edited_paths(folder: Path) -> list[str]:
    """The files in it that differ from HEAD, also where git is told not to look, and as a whole such submodules."""
    flags = ("--name-only", "--no-renames", "--relative", "--ignore-submodules=none", "-z")
    edited = names(folder, "-c", "diff.autoRefreshIndex=true", "diff", *flags, "HEAD", "--", ".")
    entries = (each.partition("\t") for each in names(folder, "ls-files", "-v", "--stage", "-z"))
    unwatched = {
        name: facts.split()[2]
        for facts, _, name in entries
        if facts.startswith(("h 100", "s 100", "S 100")) and (folder / name).is_file()
    }
    paths = "".join(f"{(folder / name).absolute()}\n" for name in unwatched)
    now = output(folder, "hash-object", "--stdin-paths", given=paths).split() if unwatched else []
    return edited + [name for (name, then), blob in zip(unwatched.items(), now, strict=False) if blob != then]


def _git(folder: Path, *words: str) -> list[str]:
    return ["git", "--no-optional-locks", "-C", str(folder), *words]


def without_hooks_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


def _environment() -> dict[str, str]:
    return without_hooks_variables() | {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}


def output(folder: Path, *words: str, env: Mapping[str, str] | None = None, given: str = "") -> str:
    """Nothing if git fails, or is not installed. `given` is its input."""
    finished = _ask(folder, words, env, given)
    return os.fsdecode(finished.stdout) if finished and finished.returncode == 0 else ""


def names(folder: Path, *words: str, env: Mapping[str, str] | None = None) -> list[str]:
    """Of a command that ends each with a null."""
    return [name for name in output(folder, *words, env=env).split("\0") if name]


def refusal(folder: Path) -> str | None:
    """What git says, if there is a repository here and git will not open it, as with another user's."""
    has_one = any((each / ".git").exists() for each in (folder.resolve(), *folder.resolve().parents))
    finished = _ask(folder, ["rev-parse", "--git-dir"]) if has_one else None
    return " ".join(os.fsdecode(finished.stderr).split()) if finished and finished.returncode else None


def _ask(
    folder: Path, words: Iterable[str], env: Mapping[str, str] | None = None, given: str = ""
) -> subprocess.CompletedProcess[bytes] | None:
    try:
        variables = _environment() | dict(env or {})
        return subprocess.run(
            _git(folder, *words), input=os.fsencode(given), capture_output=True, env=variables, check=False
        )
    except OSError:
        return None


def _login(token: str) -> str:
    return token.strip() if ":" in token else f"x-access-token:{token.strip()}"


def _forms_of(token: str | None) -> list[str]:
    """As a server's refusal, or git's tracing, could repeat it."""
    return [_login(token).partition(":")[2], basic_authorization(_login(token)).split()[1]] if token else []


def authorization(url: str, token: str | None) -> dict[str, str]:
    """Through the environment, so that it is in no command line or file; and for this host alone."""
    if not token:
        return {}
    parts = urlsplit(url)
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    return {
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": f"http.{parts.scheme}://{parts.netloc}/.extraHeader",
        f"GIT_CONFIG_VALUE_{count}": f"Authorization: {basic_authorization(_login(token))}",
    }
