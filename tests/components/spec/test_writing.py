from hypothesis import example, given
from hypothesis import strategies as st

from components.spec.document import Unquoted, parse_document, with_json_types
from components.spec.writing import write_document

TEXTS = st.text() | st.sampled_from(["1e3", "1.10", "NO", "0755", "null", "", "~", "true", "a: b", "# c"])
BARE = st.sampled_from(["4", "1e3", "1.10", "NO", "true", "null", "a b", "2026-01-01", "1:30"]).map(Unquoted)
KEYS = st.text("ab.-1", min_size=1)
VALUES = st.recursive(TEXTS | BARE, lambda each: st.lists(each) | st.dictionaries(KEYS, each), max_leaves=10)
DATA = st.dictionaries(KEYS, VALUES)


@given(DATA, st.booleans())
@example({"a": "1e3", "b": "x\x85y", "c": Unquoted("")}, False)
@example({"a": Unquoted(""), "b": {"c": Unquoted("")}}, True)
def test_what_is_written_reads_back_with_the_same_types(data, flow):
    read = parse_document(write_document(data, flow=flow), "The text")

    assert with_json_types(read, keep_versions=True) == with_json_types(data, keep_versions=True)
