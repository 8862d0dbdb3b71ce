"""Keeping the login in a URL out of messages."""

import re

# Up to the last @, which a password may hold too. The `git` of ssh://git@HOST is no secret.
_LOGIN = re.compile(r"://(?!git@)[^\s/]{1,8192}@")


def without_logins(text: str) -> str:
    return _LOGIN.sub("://[secret]@", text)
