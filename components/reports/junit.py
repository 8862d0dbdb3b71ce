"""A run's result as JUnit XML."""

from xml.etree import ElementTree

from components.outcome import Outcome
from components.store.result import Result


def render_junit(result: Result) -> str:
    suite = ElementTree.Element("testsuite", name="meshmark", tests="1")
    case = ElementTree.SubElement(suite, "testcase", name=result.name)
    if result.outcome is not Outcome.PASSED:
        ElementTree.SubElement(case, "failure", message=result.reason)
    return ElementTree.tostring(suite, encoding="unicode")
