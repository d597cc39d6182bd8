"""These helpers install gpudra as users do: from a wheel or a git URL, far from this checkout."""

import os
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.support.cluster.commands import run
from tests.support.paths import REPOSITORY

UV = Path(sys.executable).with_name("uv")


@cache
def _clone(base):
    """A repository with the working tree committed, so that what git ignores is missing, as for a user."""
    directory = base / "packages/clone"
    shutil.copytree(REPOSITORY, directory, dirs_exist_ok=True, ignore=_not_source)
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in ["init"], ["add", "."], ["commit", "--message=Everything"]:
        run([*git, *command], cwd=directory, env=env)
    return directory


def _not_source(_, names):
    return [
        name
        for name in names
        if name in (".git", ".venv", ".hypothesis") or name.endswith(("cache", "cache__"))
    ]


@pytest.fixture(params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """The bin directory of an environment that has gpudra and what it declares, and no tool of the tests."""
    return _install(request.param, tmp_path_factory.getbasetemp())


@cache
def _install(method, base):
    """Each environment is made once in a process, for the tests of every directory."""
    clone, directory = _clone(base), base / "packages" / method
    source = f"git+{clone.as_uri()}"
    if method == "wheel":
        run([UV, "build", f"--python={sys.executable}", "--out-dir", directory, clone], timeout=240)
        (source,) = directory.glob("*.whl")
    run([UV, "venv", f"--python={sys.executable}", directory / "env"])
    pins = REPOSITORY / "requirements.lock"
    run([UV, "pip", "install", f"--python={directory / 'env'}", f"--constraint={pins}", source], timeout=240)
    return directory / "env/bin"
