"""Finding credentials in text, by any word of their names or by their shapes."""

import re
from collections.abc import Callable
from typing import Any

_PASSWORD = re.compile(r"PASS(W(OR)?D|PHRASE)(_|$)|(_|^)(PIN|PW|SECRET)$|_(PASS|PWD)$")
_KEY = re.compile(
    r"(TOKEN|SECRET|(_|^|API|ACCESS|SECRET|PRIVATE)KEYS?|(_|^)(AUTH(ORIZATION)?|PASS|PAT|CRED(ENTIAL)?S?|COOKIE|WEBHOOK))(_|$)"
)
# A tokenizer's special tokens, a count, or a name that says where a credential is or what kind it is.
_HARMLESS = re.compile(
    r"(_|^)((BOS|EOS|EOT|PAD|UNK|SEP|CLS|MASK|STOP|PER|MAX|NUM)_TOKEN|PULL_SECRET|(FORWARD|BACKWARD|PER|XLA_\w*)_PASS)"
    r"|RNG_KEY|_(FILE|PATH|DIR|NAME|(?<!SECRET_)ID|D?TYPE|MODE|METHOD|SIZE|COUNT|BUDGET|LIMIT|(?<!WEBHOOK_)URL)$"
)
_VARIABLE_KEY = re.compile(r"(?:^env|^engine\.env|^image\.args|\.env_vars)\.(\w+)$")
_FLAG = re.compile(r"--(?!no[-_])[\w-]++")
_LOGIN_FLAG = re.compile(r"-[a-zA-Z]{,8}u|--(?:proxy-)?user")
_ASSIGNMENT = re.compile(
    rf"""(?<![\w-])(?=(?:([\w-]++)\\?["']?(?::?=|:-|: ?)|({_FLAG.pattern})(?:[ \t]|\\\s)[\s\\]*+(?!-))"""
    r"""(?:\\?"([^"\\\n]{,4096}+)\\?"|'([^'\n]{,4096}+)'|([^\s'"&;|,(){}`\\]{1,4096}+)))"""
)
# A switch, a placeholder, a variable's value or a reference to a secret.
_STANDS_FOR_ONE = re.compile(
    r"(?is:true|false|none|null|(dis|en)abled|<.*>|\[.*]|\$[{(].*|(env|k8s|gsm):.*|--.*)|\$[A-Z_]+"
)
# A number, words, a variable, a file or a path. An AWS key may start like one.
_PLAIN = re.compile(
    r"[\d_.]{1,11}([eE][-+]?\d{1,2})?|[a-z]{1,12}([_,][a-z]{1,12})*|[A-Z_]{1,12}|\$\w+|[\w.-]+\.(json|pem|txt|ya?ml)"
    r"|(?![A-Za-z0-9+/]{40}$)(~|[a-z0-9_.-]*+|(gs|s3):/)/[\w./-]*"
)
_RANDOM = re.compile(
    r"(?<![A-Za-z0-9])(?=[0-9]*+[A-Za-z])(?=[A-Za-z]*+[0-9])[A-Za-z0-9]{12}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|^[A-Za-z0-9+/]{40}$"
)
# Each has the secret part as its one group. Most start with plain text, for which a search is fast enough for logs.
SHAPES = tuple(
    re.compile(pattern, re.ASCII)
    for pattern in (
        # A login has a password other than $NAME, or is long.
        r"://([^\s/:]*+:(?!\$[{(]|\$\w+@)[^\s/]+|\w{32,})@(?!sha\d+:)",
        # A password with a slash, as in an AWS key. Digits before the slash are a port.
        r"://([\w.-]++:(?!\d*+/)[\w.+=!~-]++/[\w.+=!~/-]++)@(?!sha\d+:)",
        # Other programs mean something else by -u, so it must stand in curl's own command.
        rf"curl\b(?:(?!\bcurl\b|&&)[^;|\n]|(?<=\\)\n)*?\s(?:{_LOGIN_FLAG.pattern})[ =]\\?[\"']?"
        r"([^\s:\"']++:(?!\$[{(]|\$\w++(?![^\s\"'\\;]))[^\s\"'\\;]++)",
        r"Authorization['\"]?[:=] ?['\"]?(?:Basic|[Tt]oken)(?: |%20)([\w+/-]{12,}=*)",
        r"(hf_[A-Za-z0-9]{30,})",
        r"(g(?:h[pousr]_[A-Za-z0-9]{30,}|ithub_pat_\w{40,}|l(?:pat|dt|rt)-[\w-]{20,}))",
        r"(x(?:ox[abpr]|app)-[\w-]{20,})",
        r"(AIza[\w-]{35})",
        r"(ya29\.[\w.-]{30,})",
        r"(eyJ[\w-]{10,}+\.eyJ[\w-]++\.[\w-]++)",
        r"(sk-(?<!\wsk-)(?:(?:proj|svcacct|ant)-[\w-]{40,}|[A-Za-z0-9]{48,}))",
        r"hooks\.slack\.com/(?:services|triggers|workflows)/([\w/]{20,})",
        r"earer(?<=[Bb]earer)(?: |%20)([\w.~+/-]{20,}=*)",
        r"wandb(?:_v1_| login (?:--\w+ ){,3})([\w-]{40,})",
        r"PRIVATE KEY-----(?:\s|\\n|(?:Proc-Type|DEK-Info): [\w,-]++)*+([A-Za-z0-9+/=\s\\]{32,})",
    )
)


def credentials_in(data: Any, key: str = "") -> dict[str, list[str]]:
    """By dotted key, in a spec as plain data, or in its part under `key`."""
    found: dict[str, list[str]] = {}
    map_texts(data, lambda at, name, text: found.setdefault(at, _in_text(at, name, text)), key)
    return {at: values for at, values in found.items() if values}


def map_texts(data: Any, change: Callable[[str, str, str], Any], key: str = "", name: str = "") -> Any:
    """`change` gets each text after its dotted key and the name of the variable or flag whose value it is."""
    if isinstance(data, dict):
        paired = {"value": str(data.get("name", ""))}  # Kubernetes lists variables so.
        return {at: map_texts(data[at], change, f"{key}.{at}".lstrip("."), paired.get(at, "")) for at in data}
    if isinstance(data, list):
        return [map_texts(item, change, f"{key}.{at}", _flag_before(data, at)) for at, item in enumerate(data)]
    return (
        change(key, found[1] if (found := _VARIABLE_KEY.search(key)) else name, data) if isinstance(data, str) else data
    )


def looks_random(value: str) -> bool:
    """As a generated key does, and a name, a number or a path does not."""
    return len(value) >= 16 and bool(_RANDOM.search(value))


def _flag_before(words: list[Any], at: int) -> str:
    before = str(words[at - 1]) if at else ""
    if _LOGIN_FLAG.fullmatch(before) and str(words[0]).endswith("curl") and str(words[at]).partition(":")[2]:
        return "--password"
    return before if _FLAG.fullmatch(before) else ""


def _in_text(key: str, name: str, text: str) -> list[str]:
    is_variable = bool(name) and not name.startswith("--")
    if text.startswith("$") and not is_variable:  # The shell's, where a variable's own value would stay as it is.
        name = "-"
    if _is_credential(name or key.rpartition(".")[2].replace("key", "", key.endswith(".key")), text, is_variable):
        return [text]
    named = ((word or flag, "".join(values)) for word, flag, *values in _ASSIGNMENT.findall(text))
    found = [value for shape in SHAPES for value in shape.findall(text)]
    for word, value in named:
        if not value.startswith("$") and _is_credential(word, value, f"{word}=" in text and word.isupper()):
            found.append(value.removeprefix("Bearer%20"))
    return list(dict.fromkeys(found))


def _is_credential(name: str, value: str, is_variable: bool) -> bool:
    """People choose plain passwords. Programs have many settings about tokens, so there a key must look random."""
    name = re.sub(r"-|(?<=[a-z])(?=[A-Z])", "_", name).upper().rstrip("0123456789_")
    is_password = _PASSWORD.search(name) and (value.isdecimal() or not name.endswith("PIN"))
    if (
        len(value) < 4
        or not (is_password or _KEY.search(name))
        or _HARMLESS.search(name)
        or _STANDS_FOR_ONE.fullmatch(value)
    ):
        return False
    if _PLAIN.fullmatch(value):
        return bool(is_password and (is_variable or "PASSW" in name) and not ("SECRET" in name and "/" in value))
    is_chosen = is_variable or (is_password and "SECRET" not in name)
    return len(value) >= 6 if is_chosen else bool(_RANDOM.search(value)) and "://" not in value
