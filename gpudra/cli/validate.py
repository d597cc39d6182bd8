"""`gpudra validate`: checks config files and manifests, with no cluster and no GPUs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from core.errors import Code, Problem
from core.text import counted
from gpudra.cli import options
from gpudra.cli.options import Exit

if TYPE_CHECKING:
    from gpudra.validation.manifests import CheckedFile

_Report = dict[str, Any]

_WARNING_CODES = (
    Code.CONFIG_KEY_UNSUPPORTED,
    Code.OLD_MANIFEST,
    Code.FEATURE_UNSUPPORTED,
    Code.RESOURCE_NOT_SERVED,
)
_STYLES = {"error": "bold red", "warning": "yellow"}


def validate(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Configs, MIG layouts, chart values, manifests, directories of them, or -.",
        ),
    ],
    recursive: options.Recursive = False,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Check config files and manifests, and name each fault with its line. Needs no cluster."""
    from adapters.files.reader import skipped_directories
    from gpudra.runtime import in_bulk
    from gpudra.validation.files import check_files
    from gpudra.views.terminal import print_json

    with in_bulk():
        entries = [_entry(checked) for checked in check_files(files, recursive)]
    report = {
        "ok": all(entry["ok"] for entry in entries),
        "files": entries,
        "skippedDirectories": [] if recursive else list(map(str, skipped_directories(files))),
    }
    (print_json if output is options.Format.JSON else _print)(report)
    if any(entry["kind"] == "unreadable" for entry in entries):
        raise typer.Exit(Exit.BAD_INPUT)
    raise typer.Exit(Exit.SUCCESS if report["ok"] else Exit.FAILURE)


def _entry(checked: "CheckedFile") -> _Report:
    # An unknown key is an error here, although an agent only warns because NVIDIA's plugin runs with it.
    findings = [_finding(it, checked.source, it.code in _WARNING_CODES) for it in checked.problems]
    findings += [_finding(it, checked.source, is_warning=True) for it in checked.warnings]
    return {
        "file": checked.source,
        "kind": checked.kind,
        "ok": all(finding["severity"] != "error" for finding in findings),
        "findings": sorted(findings, key=lambda finding: finding["line"] or 0),
        "unchecked": checked.unchecked,
    }


def _finding(problem: Problem, source: str, is_warning: bool) -> _Report:
    # The parameters of an old claim may be in another file.
    line = problem.location.line if problem.location and problem.location.file == source else None
    return {
        "severity": "warning" if is_warning else "error",
        "line": line,
        "code": problem.code,
        "cause": problem.cause,
        "remedy": problem.remedy,
    }


def _print(report: _Report) -> None:
    from gpudra.views.terminal import print_line, styled

    for entry in report["files"]:
        for finding in entry["findings"]:
            lead = styled(f"{finding['severity']} {finding['code']}", _STYLES[finding["severity"]])
            print_line(lead, f": {finding['cause']}. {finding['remedy']}.")
        print_line(styled(entry["file"], "bold"), f": {_summary(entry)}")
    for directory in report["skippedDirectories"]:
        print_line(styled(directory, "bold"), ": skipped, because -R was not given")


def _summary(entry: _Report) -> str:
    severities = [finding["severity"] for finding in entry["findings"]]
    counts = [counted(severities.count(severity), severity) for severity in _STYLES if severity in severities]
    outcome = ", ".join(["ok", *counts] if entry["ok"] else counts)
    unchecked = ", ".join(f"{count} {kind}" for kind, count in entry["unchecked"].items())
    return f"{outcome} (not checked: {unchecked})" if unchecked else outcome
