"""Results as JUnit XML: a suite for each feature file."""

from collections.abc import Sequence
from itertools import groupby
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gpudra.scenarios.runner import Result
from gpudra.text import printable

_ELEMENTS = {"failed": "failure", "error": "error"}


def junit_xml(results: Sequence[Result]) -> bytes:
    root = Element("testsuites", _totals("gpudra", results))
    for source, grouped in groupby(results, lambda result: result.scenario.source):
        of_file = list(grouped)
        suite = SubElement(root, "testsuite", _totals(of_file[0].scenario.feature or source, of_file))
        suite.extend(map(_case, of_file))
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True))


def _case(result: Result) -> Element:
    """XML has no way to hold most control characters, so they are spelt out."""
    scenario = result.scenario
    names = {"classname": scenario.feature, "name": scenario.name, "file": scenario.source}
    attributes = {key: printable(name) for key, name in names.items()}
    case = Element("testcase", attributes, line=str(scenario.line), time=f"{result.seconds:.3f}")
    if result.error:
        lines = [f"{result.place}: {result.step or scenario.name}", *result.message.splitlines()]
        outcome = SubElement(case, _ELEMENTS[result.status], message=printable(" ".join(lines[:2])))
        outcome.text = "\n".join(map(printable, lines))
    return case


def _totals(name: str, results: Sequence[Result]) -> dict[str, str]:
    statuses = [result.status for result in results]
    return {
        "name": printable(name),
        "tests": str(len(results)),
        "failures": str(statuses.count("failed")),
        "errors": str(statuses.count("error")),
        "time": f"{sum(result.seconds for result in results):.3f}",
    }
