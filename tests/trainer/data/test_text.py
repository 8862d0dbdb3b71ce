import re
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainer.config import TrainerError
from trainer.data.files import File, find_files
from trainer.data.formats import Format, sniff
from trainer.data.text import index_texts, read_plain

texts = st.text(" \t\r\n\fa世😀", max_size=60)
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"])


def saved(text, encoding):
    data = text.encode(encoding)
    file = File("a.txt", len(data), data)
    return file, sniff(file, 256)


def plain(text):
    return re.sub(r"[ \t]+$", "", re.sub(r"\r\n?", "\n", text), flags=re.MULTILINE).encode()


@given(texts, encodings, st.sampled_from([4, 8, 12]), st.data())
def test_any_part_is_that_of_the_plain_text_wherever_the_blocks_end(text, encoding, block_bytes, data):
    file, form = saved(text, encoding)
    expected = plain(text)
    start, end = sorted(data.draw(st.integers(0, len(expected))) for _ in range(2))

    with patch.multiple("trainer.data.text", _BLOCK_BYTES=block_bytes, _BLOCKS_A_READ=2):
        (indexed,) = index_texts([file], lambda _: form)
        assert (indexed.size, indexed.read(0, indexed.size)) == (len(expected), expected)
        assert indexed.read(start, end) == expected[start:end]


@given(texts, encodings, st.data())
def test_neighbouring_ranges_join_up(text, encoding, data):
    file, form = saved(text, encoding)
    cut = data.draw(st.sampled_from(range(form.header, file.size + 1, form.unit)))

    assert read_plain(file, form, form.header, cut) + read_plain(file, form, cut, file.size) == plain(text)


def test_blanks_with_no_line_end_in_sight_are_text():
    file, form = saved(" " * 100_000 + "a", "utf-8")

    assert index_texts([file], lambda _: form)[0].size == file.size


def test_a_file_that_cannot_be_read_through_is_named():
    Path("a.txt").write_text("some text")
    files = find_files(("a.txt",))
    Path("a.txt").write_text("less")

    with pytest.raises(TrainerError, match=r"a\.txt has shrunk"):
        index_texts(files, lambda _: Format())
