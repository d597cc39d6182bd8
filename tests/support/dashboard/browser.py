"""Runs `gpudra dashboard` as a user does, and opens its page in headless Chromium.

For a real node, give `--kubeconfig node.kubeconfig`: it reaches the API server from outside the node's
namespaces, so the dashboard and the browser both run on the test's own loopback.

    with chromium() as browser, dashboard("--kubeconfig", path) as url, opened(browser, url) as page:
        expect(gpu(page, "node/gpu-0")).to_contain_text("60%")
"""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.support.cluster.fixtures import skip_outside_ci
from tests.support.paths import REPOSITORY

GPUDRA = Path(sys.executable).with_name("gpudra")
WIDE = {"width": 1440, "height": 900}
NARROW = {"width": 375, "height": 740}
# It outlasts a poll of the agents, on a busy machine.
_WAIT_MS = 60_000

expect.set_options(timeout=_WAIT_MS)


@contextmanager
def chromium():
    program = shutil.which("chromium")
    skip_outside_ci(
        None if program else "there is no chromium on PATH: install Debian's package of that name"
    )
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


@contextmanager
def dashboard(*args, port=0, program=GPUDRA):
    """Gives the page's URL once the fleet has been read. The command must end cleanly, with no complaint."""
    argv = [program, "dashboard", f"--listen=:{port}", *map(str, args)]
    env = {"PATH": os.environ["PATH"], "HOME": os.devnull}
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, cwd=REPOSITORY, env=env, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())
            assert address, process.stderr.read()
            yield address[0]
        finally:
            process.terminate()
        complaints = process.communicate(timeout=30)[1]
        assert (complaints, process.returncode) == ("", 0), f"exit {process.returncode}: {complaints}"


@contextmanager
def opened(browser, url, expected_error=None, viewport=WIDE, **options):
    """Gives a Playwright page, which must log no error, open no dialog and ask nothing of another origin.

    A page that is a file must ask for nothing but itself.
    """
    origin, faults = url if url.startswith("file:") else re.match(r"http://[^/]+/", url)[0], []
    with browser.new_context(viewport=viewport, **options) as context:
        page = context.new_page()
        page.set_default_timeout(_WAIT_MS)
        page.on("request", lambda it: it.url.startswith(origin) or faults.append(f"asked for {it.url}"))
        page.on("console", lambda it: it.type in ("error", "warning") and faults.append(it.text))
        page.on("pageerror", lambda it: faults.append(it.stack))
        page.on("dialog", lambda it: faults.append(f"opened a dialog: {it.message}"))
        page.goto(url)
        try:
            yield page
        finally:
            faults = [it for it in faults if not (expected_error and re.search(expected_error, it))]
            assert not faults, faults


def gpu(page, name):
    """The tile or the cell of NODE/GPU."""
    return page.locator(f'[data-gpu="{name}"]')


def holder(page, name):
    """The row of NAMESPACE/POD in the open GPU's panel. Its text has `used / held` for compute and memory."""
    return page.locator(".holders li").filter(has=page.get_by_text(name, exact=True))
