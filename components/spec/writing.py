"""Plain data as YAML that `parse_document` reads back with the same meaning."""

from typing import Any

import yaml

from components.spec.document import Unquoted, with_json_types


class _Dumper(yaml.SafeDumper):
    def plain(self, text: Unquoted) -> yaml.Node:
        """`4` and `true` were written without quotes, and stay so."""
        tag = self.resolve(yaml.ScalarNode, str(text), (True, False))  # type: ignore[no-untyped-call]
        return self.represent_scalar(tag, str(text))

    def text(self, text: str) -> yaml.Node:
        """PyYAML would leave `1e3` bare, where we read a number, and would fold line breaks other than ASCII's."""
        bare_is_text = with_json_types(Unquoted(text)) == text and not set(text) & set("\x85\u2028\u2029")
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if bare_is_text else '"')


_Dumper.add_representer(Unquoted, _Dumper.plain)
_Dumper.add_representer(str, _Dumper.text)


def write_document(data: Any, *, flow: bool = False) -> str:
    """With `flow`, in brackets and braces, as an override takes it."""
    return yaml.dump(data, Dumper=_Dumper, default_flow_style=flow, sort_keys=False, allow_unicode=True, width=1000)
