"""The packages that this process can import. Their folders' names hold their versions, so almost no file is read."""

from __future__ import annotations

import json
import os
import sys
import zlib

from .host import Channel

_MOST_LISTS = 16


def installed() -> dict[str, str]:
    """Of several with one name the first stands, as it does on Python's path."""
    found: dict[str, str] = {}
    for folder in sys.path:
        try:
            entries = os.listdir(folder or ".")
        except OSError:
            continue
        for entry in sorted(each for each in entries if each.endswith((".dist-info", ".egg-info"))):
            name, version, *_ = [*entry.rpartition(".")[0].split("-"), ""]
            if version:
                name = name.lower().replace("_", "-").replace(".", "-")
                found.setdefault(name, version + _commit(f"{folder or '.'}/{entry}/direct_url.json"))
    return found


def _commit(path: str) -> str:
    """A package from a git URL keeps its version from one commit to the next."""
    try:
        with open(path, "rb") as file:
            return f" ({json.load(file)['vcs_info']['commit_id'][:12]})"
    except (OSError, ValueError, KeyError, TypeError):
        return ""


def report_packages(host: Channel) -> tuple[str, dict[str, str]]:
    """Each list is sent once on a host. Returns its id, and the list."""
    packages = installed()
    items = sorted(packages.items())
    key = f"{zlib.crc32(ascii(items).encode()):08x}"
    if host.take(f"packages-{key}", 1) and host.take("packages", _MOST_LISTS):
        host.send_list("packages", "versions", items, id=key, count=len(items))
    return key, packages
