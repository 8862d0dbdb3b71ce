from html import escape
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from components.reports.junit import render_junit
from components.reports.markdown import render_markdown
from components.reports.run import render_html
from tests.components.gate.runs import AWKWARD, Bench, make_series


def test_no_report_shows_a_token_that_was_given_as_a_plain_variable():
    bench = Bench()
    keys = ("env.HF_TOKEN", "engine.env.AWS_SECRET_ACCESS_KEY", "image.args.PIP_PASSWORD")
    bench.run(1.0, *(f"{key}=hunter1" for key in keys))
    result = bench.run(None, *(f"{key}=hunter2" for key in keys), "env.TOKENIZERS_PARALLELISM=plain", outcome="failed")
    for text in (render_html(result, make_series()), render_markdown(result)):
        assert "hunter" not in text
        assert "plain" in text


@pytest.mark.parametrize(
    ("outcome", "element"),
    [
        *[("passed", None), ("failed", "failure"), ("regressed", "failure")],
        *[("invalid", "error"), ("unavailable", "skipped"), ("cancelled", "skipped")],
    ],
)
def test_junit_gives_each_outcome_its_element_and_keeps_text(outcome, element):
    result, _ = Bench().measured(1.5, outcome=outcome, reason=f"{AWKWARD}\n\x1b[31mred\x1b[0m \0\uffff")
    suite = ElementTree.fromstring(render_junit(result).encode()).find("testsuite")
    assert [child.tag for child in suite.find("testcase")] == [*filter(None, [element]), "system-out"]
    assert [suite.get(name) for name in ("failures", "errors", "skipped")] == [
        str(int(element == each)) for each in ("failure", "error", "skipped")
    ]
    assert suite.findtext("testcase/system-out") == f"{AWKWARD}\nred \ufffd\ufffd"
    assert suite.find(".//property[@name='step_time_s']").get("value") == "1.5"


@pytest.mark.parametrize("text", [AWKWARD, "1. one", "- item", "# title", "===", "~~~", "a_b_ *c* $x$ \\", "![i](x)"])
def test_markdown_shows_text_as_it_is(text):
    bench = Bench()
    bench.run(1.0)
    result = bench.run(None, f"env.A={text}", outcome="failed", reason=f"{text}\n```\n{text}", notes=[text])
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(render_markdown(result))
    page, shown = page.replace("\u2060", ""), escape(text, quote=False)
    assert f"<li>{shown}</li>" in page
    assert f"<td>{shown}</td>" in page
    assert f"```\n{shown}\n</code></pre>" in page
