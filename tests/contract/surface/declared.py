"""The parts of the public surface that are declared, and can be read without running anything."""

import dataclasses
import inspect
import json
import re

import yaml
from typer.main import get_command

from adapters.fake_gpu.faults import Call, Failure
from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.mps import MpsFault
from adapters.files.config.schema import ConfigFile
from core.errors import Code
from gpudra import steps
from gpudra.cli import app
from gpudra.scenarios.user_steps import RESERVED_FIXTURES
from tests.support.paths import REPOSITORY

from .keys import schema_lines

_CHART = REPOSITORY / "deploy/helm/gpudra"


def commands(command=None, name="gpudra"):
    """Yield each command and each fact of its parameters. An argument is known by its position."""
    command = command or get_command(app)
    yield name
    arguments = [it for it in command.params if it.param_type_name == "argument"]
    for parameter in command.params:
        if parameter in arguments:
            spellings = [f"ARGUMENT-{arguments.index(parameter) + 1}"]
        else:
            spellings = [*parameter.opts, *parameter.secondary_opts]
        yield f"{name} {spellings[0]}"
        yield from (f"{name} {spellings[0]} {fact}" for fact in _facts(parameter, spellings[1:]))
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from commands(subcommand, f"{name} {word}")


def _facts(parameter, other_spellings):
    yield from (f"also {it}" for it in other_spellings)
    variables = parameter.envvar or []
    yield from (f"env {it}" for it in ([variables] if isinstance(variables, str) else variables))
    choices = parameter.type_descriptor.choices or ()
    yield from (f"choice {getattr(it, 'value', it)}" for it in choices)
    if getattr(parameter, "is_flag", False):
        yield "takes no value"
    elif not choices:
        yield f"takes {parameter.bare_type()}"
    for bound in "min", "max":
        if (limit := getattr(parameter, bound, None)) is not None:
            yield f"{bound} {limit}"
    if parameter.required:
        yield "is required"
    elif parameter.default is not None:
        yield f"default {json.dumps(getattr(parameter.default, 'value', parameter.default), default=str)}"
    if parameter.multiple or parameter.nargs == -1:
        yield "repeats"


def reporting_commands():
    """Return the commands that take `-o json`, without the program's name."""
    suffix = " --output choice json"
    return {it.removeprefix("gpudra ").removesuffix(suffix) for it in commands() if it.endswith(suffix)}


def simulation_words():
    """Yield the words that a SPEC and the `fake-gpu` commands take as free text."""
    yield from (f"model {it}" for it in MODELS)
    yield from (f"fake-gpu fail {it.value}" for it in Call)
    yield from (f"fake-gpu fail --as {it.value}" for it in Failure)
    yield from (f"fake-gpu mps fault {it.value}" for it in MpsFault)


def python_api():
    """Yield each name, field and signature of `gpudra.steps`, and the fixtures that a user may not define."""
    yield from (f"python reserved fixture {name}" for name in RESERVED_FIXTURES)
    for name in steps.__all__:
        offered = getattr(steps, name)
        yield f"python {name}"
        for field in dataclasses.fields(offered) if dataclasses.is_dataclass(offered) else ():
            yield f"python {name}.{field.name}: {_unqualified(inspect.formatannotation(field.type))}"
        for word, method in inspect.getmembers(offered, inspect.isfunction):
            if not word.startswith("_"):
                yield f"python {name}.{word}{_unqualified(str(inspect.signature(method)))}"


def _unqualified(annotations):
    """Drop the modules of types, which differ between Python's releases."""
    return re.sub(r"(?:\w+\.)+(?=\w)", "", annotations)


def codes():
    return [code.value for code in Code]


def config():
    return schema_lines(ConfigFile.model_json_schema())


def chart():
    yield from schema_lines(json.loads((_CHART / "values.schema.json").read_text()))
    yield from _defaults(yaml.safe_load((_CHART / "values.yaml").read_text()), "$")


def _defaults(value, path):
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _defaults(inner, f"{path}.{key}")
    else:
        yield f"{path} default {json.dumps(value)}"


def names():
    """Yield the device classes, the alerts, and every name in gpudra's own domains that the code spells out.

    A search of the source also finds the annotations, taints and finalizers that only a rare event shows.
    """
    classes = yaml.safe_load_all((REPOSITORY / "deploy/device-classes.yaml").read_text())
    yield from (f"class {it['metadata']['name']}" for it in classes if it)
    yield from (f"alert {it}" for it in re.findall(r"alert: (\w+)", (_CHART / "alerts.yaml").read_text()))
    sources = [
        it for package in ("core", "adapters", "gpudra") for it in (REPOSITORY / package).rglob("*.py")
    ]
    text = "\n".join(it.read_text() for it in sources)
    yield from (f"name {it}" for it in re.findall(r'"((?:gpudra\.dev|gpu\.nvidia\.com)/[\w-]+)["{]', text))
    yield from (f"variable {it}" for it in re.findall(r'"(GPUDRA_[A-Z_]+)"', text))
    for path in _CHART.rglob("*.yaml"):
        yield from (f"name {it}" for it in re.findall(r"gpudra\.dev/[a-z-]+", path.read_text()))
