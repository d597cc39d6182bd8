import pytest
import typer
from typer.testing import CliRunner

from adapters.files.config.files import ConfigFiles
from core.errors import Code
from gpudra.cli.plugin_flags import PLUGIN_FLAGS, GoStyleCommand, with_plugin_flags


def overrides_from(*words, **variables):
    app, seen = typer.Typer(), []

    @app.command(cls=GoStyleCommand)
    @with_plugin_flags
    def command(overrides, name: str = ""):
        seen.append(overrides)

    result = CliRunner().invoke(app, words, env=variables)
    assert result.exit_code == 0, result.output
    return seen[0]


def test_only_what_was_given_overrides():
    assert overrides_from("--name", "a", MIG_STRATEGY="") == {}


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["--pass-device-specs"], "true"),
        (["--pass-device-specs", "--name=a"], "true"),
        (["--pass-device-specs=false"], "false"),
        (["--pass-device-specs", "false"], "false"),
    ],
)
def test_a_switch_is_spelt_as_in_go(words, text):
    assert overrides_from(*words) == {"plugin.passDeviceSpecs": text}


def test_a_flag_beats_its_variable_and_a_list_adds_up():
    words = ["--device-list-strategy=envvar", "--device-list-strategy=cdi-cri"]
    assert overrides_from(*words, DEVICE_LIST_STRATEGY="volume-mounts", DEVICE_ID_STRATEGY="index") == {
        "plugin.deviceListStrategy": "envvar,cdi-cri",
        "plugin.deviceIDStrategy": "index",
    }


SAMPLES = {
    "plugin.deviceListStrategy": "cdi-cri",
    "plugin.cdiAnnotationPrefix": "example.com/",
    "deviceDiscoveryStrategy": "tegra",
    "imex.channelIDs": "0",
}
# No timestamp label is ever written, so this one asks for what it gets anyway.
FLAGS = [flag for flag in PLUGIN_FLAGS if flag.key != "gfd.noTimestamp"]


@pytest.mark.parametrize("flag", FLAGS, ids=lambda flag: flag.key)
def test_each_flag_has_an_effect_or_is_hidden_and_warns(flag):
    values = SAMPLES.get(flag.key, flag.metavar).split("|")
    needed = {"imex.channelIDs": "0"} if flag.key == "imex.required" else {}
    configs = [ConfigFiles(None, {**needed, flag.key: value}).load(None) for value in values]
    codes = {warning.code for config in configs for warning in config.warnings}
    effective = any(config.options != ConfigFiles(None, needed).load(None).options for config in configs)
    assert (effective, codes) == ((True, set()) if flag.help else (False, {Code.CONFIG_KEY_UNSUPPORTED}))
