"""The login for a registry: what `docker login` or `podman login` stored, or Google's credentials for Google's."""

import base64
import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from components.core.clients.google.auth import access_token
from components.core.errors import UnavailableError
from components.spec.image_reference import DOCKER_HUB

Login = tuple[str, str]


def is_google_registry(registry: str) -> bool:
    return bool(re.fullmatch(r"([\w-]+\.)?gcr\.io|[\w-]+-docker\.pkg\.dev", registry))


def basic_authorization(user_and_password: str) -> str:
    return f"Basic {base64.b64encode(user_and_password.encode()).decode()}"


def find_login(registry: str) -> Login | None:
    if is_google_registry(registry):
        with suppress(UnavailableError):  # A public image needs none.
            return "oauth2accesstoken", access_token()
    for path in _login_files():
        # A damaged file, or a helper that fails, is no login: the registry's refusal then says how to log in.
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, subprocess.SubprocessError):
            if login := _login_in(json.loads(path.read_bytes()), registry):
                return login
    return None


def _login_files() -> Iterator[Path]:
    if named := os.environ.get("REGISTRY_AUTH_FILE"):
        yield Path(named)
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    yield Path(runtime, "containers/auth.json") if runtime else Path(f"/run/containers/{os.getuid()}/auth.json")
    yield Path.home() / ".config/containers/auth.json"
    yield Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")


def _login_in(config: dict[str, Any], registry: str) -> Login | None:
    hosts = {registry, f"index.{DOCKER_HUB}"} if registry == DOCKER_HUB else {registry}
    auths = config.get("auths", {})
    server = next((key for key in auths if re.sub(r"^https?://|/.*", "", key) in hosts), registry)
    helper = config.get("credHelpers", {}).get(registry)
    if not helper and (encoded := auths.get(server, {}).get("auth")):
        user, _, password = base64.b64decode(encoded).decode().partition(":")
        return user, password
    if helper := helper or config.get("credsStore"):
        argv = [f"docker-credential-{helper}", "get"]
        answer = json.loads(
            subprocess.run(argv, input=server.encode(), capture_output=True, timeout=30, check=True).stdout
        )
        return answer["Username"], answer["Secret"]
    return None
