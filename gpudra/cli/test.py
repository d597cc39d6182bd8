"""`gpudra test`: runs a user's own feature files, on the embedded cluster or on theirs."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from core.errors import BadInput, Code, Unreachable
from core.text import printable
from gpudra.cli import options
from gpudra.cli.options import Exit

if TYPE_CHECKING:
    from gpudra.scenarios.runner import Result

_NewWorld = Callable[[], AbstractContextManager[Any]]

_INTERRUPTED = 130


def run_scenarios(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH...", help="Feature files, or directories of them.")
    ] = None,
    tags: Annotated[
        list[str] | None, typer.Option("--tag", metavar="TAG", help="Only scenarios with one of these tags.")
    ] = None,
    skipped_tags: Annotated[
        list[str] | None, typer.Option("--skip-tag", metavar="TAG", help="No scenario with this tag.")
    ] = None,
    step_files: Annotated[
        list[Path] | None, typer.Option("--steps", metavar="FILE", help="A Python file of your own steps.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JUnit XML report.")] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Run on your cluster. --kubeconfig and --context imply it.")
    ] = False,
    # Not from KUBECONFIG: a variable that is always set must not send scenarios to a live cluster.
    kubeconfig: Annotated[
        str | None, typer.Option(metavar="PATH", help="Default with --live: KUBECONFIG, or ~/.kube/config.")
    ] = None,
    context: options.Context = None,
    image: Annotated[
        str | None, typer.Option(metavar="NAME", help="On your cluster, the image of every container.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=1, help="On your cluster, how long a step may wait.")
    ] = 120,
    list_steps: Annotated[bool, typer.Option("--list-steps", help="Show the steps and exit.")] = False,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Run your own Gherkin scenarios with gpudra's steps and yours. Needs no cluster, unless you name one."""
    if not find_spec("pytest_bdd"):
        cause = "This installation lacks pytest-bdd, as the agent's image does"
        raise BadInput(Code.BAD_FLAG, cause, "Install gpudra with pipx or uv, and run that")

    from gpudra.scenarios import catalog, user_steps
    from gpudra.scenarios.features import choose, read_scenarios
    from gpudra.scenarios.matching import Matcher
    from gpudra.scenarios.runner import Run, junit_xml
    from gpudra.views.test import print_steps, print_summary, progress

    if list_steps:
        with _own_prints(output), user_steps.loaded(step_files or ()) as own:
            known = [*catalog.definitions(), *own.definitions]
        print_steps(known, output)
        return
    if not paths:
        raise BadInput(Code.BAD_FLAG, "No feature file was named", "Give a PATH, or --list-steps")
    scenarios = choose(read_scenarios(paths), tags or (), skipped_tags or ())
    if "" in (kubeconfig, context):
        # This is likely an unset shell variable, and the default cluster may well be the wrong one.
        raise BadInput(Code.BAD_FLAG, "--kubeconfig or --context is empty", "Name the cluster, or use --live")
    # Writing first finds a bad path early, and a run that is cut short leaves no older report behind.
    _write_junit(junit, b"")
    with _own_prints(output), user_steps.loaded(step_files or ()) as own:
        matcher = Matcher([*catalog.definitions(), *own.definitions])
        _raise_all(matcher.refusals(scenarios))
        if live or kubeconfig or context:
            new_world = _live(kubeconfig or os.environ.get("KUBECONFIG"), context, image, timeout)
        else:
            new_world = _embedded
        # A job that is cancelled cleans up as one that is interrupted does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        run = Run(scenarios, matcher, own, new_world, progress(output))
        complete = run.start()
    _write_junit(junit, junit_xml(run.finished))
    print_summary(run.finished, len(scenarios), output)
    raise typer.Exit(_exit_status(run.finished) if complete else _INTERRUPTED)


def _own_prints(output: options.Format) -> AbstractContextManager[object]:
    """Keep what a user's steps print out of the JSON."""
    return redirect_stdout(sys.stderr) if output is options.Format.JSON else nullcontext()


def _raise_all(errors: Sequence[BadInput]) -> None:
    """Give each error a line of standard error. The last is printed as that of any command is."""
    for error in errors[:-1]:
        print(f"gpudra: {printable(str(error))}", file=sys.stderr)
    if errors:
        raise errors[-1]


def _embedded() -> AbstractContextManager[Any]:
    from gpudra.scenarios.embedded_world import OneNamespaceWorld

    return nullcontext(OneNamespaceWorld())


def _live(kubeconfig: str | None, context: str | None, image: str | None, timeout: float) -> _NewWorld:
    """Return a factory of live worlds, having checked that the cluster answers."""
    from adapters.k8s.client.credentials import load_credentials
    from adapters.k8s.client.live import LiveApi
    from gpudra.scenarios.live_world import LiveWorld

    credentials = load_credentials(kubeconfig, context)
    api = LiveApi(credentials)
    api.call("GET", "/version")
    api.close()
    return lambda: LiveWorld(credentials, image, timeout)


def _write_junit(path: Path | None, content: bytes) -> None:
    if path and path.suffix in (".feature", ".py"):
        raise BadInput(Code.BAD_FLAG, f"--junit would overwrite {path}", "Name the report, such as junit.xml")
    try:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        cause = f"{path} cannot be written: {error.strerror}"
        raise BadInput(Code.BAD_FLAG, cause, "Give --junit another path") from error


def _exit_status(results: Sequence["Result"]) -> Exit:
    for kind, status in (
        (Unreachable, Exit.UNREACHABLE),
        (BadInput, Exit.BAD_INPUT),
        (BaseException, Exit.FAILURE),
    ):
        if any(isinstance(result.error, kind) for result in results):
            return status
    return Exit.SUCCESS
