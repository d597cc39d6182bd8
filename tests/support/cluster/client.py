"""kubectl and helm, run from the test process as the cluster's administrator."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tests.support.paths import REPOSITORY

from .commands import run
from .layout import Layout

Manifest = str | Mapping[str, Any] | Iterable[Mapping[str, Any]]


class Client:
    _layout: Layout

    def kubectl(
        self, *args: str | Path, stdin: str | None = None, check: bool = True, timeout: float = 120
    ) -> str:
        """Return the standard output. With check=False a failure returns its error text as well."""
        cache = f"--cache-dir={self._layout.directory / 'kubectl-cache'}"  # 1.23 ignores KUBECACHEDIR.
        return self._call("kubectl", (cache, *args), stdin, check, timeout)

    def helm(
        self, *args: str | Path, stdin: str | None = None, check: bool = True, timeout: float = 330
    ) -> str:
        return self._call("helm", args, stdin, check, timeout)

    def apply(self, *manifests: Manifest, namespace: str | None = None) -> str:
        """Apply YAML texts, objects, or lists of objects."""
        documents = [document for manifest in manifests for document in _documents(manifest)]
        # The leading separator keeps kubectl from taking the whole stream for JSON.
        stream = "".join(f"---\n{document}\n" for document in documents)
        return self.kubectl("apply", "--filename=-", *_in(namespace), stdin=stream)

    def get(self, kind: str, name: str | None = None, namespace: str | None = "default") -> dict[str, Any]:
        """One object, or without a name a list with its "items". namespace=None lists them all."""
        scope = _in(namespace) if name or namespace else ["--all-namespaces"]
        return dict(json.loads(self.kubectl("get", kind, *([name] if name else []), *scope, "--output=json")))

    def _call(
        self, program: str, args: Iterable[str | Path], stdin: str | None, check: bool, timeout: float
    ) -> str:
        env = self._layout.environment("outer")
        result = run([program, *args], stdin=stdin, env=env, cwd=REPOSITORY, check=check, timeout=timeout)
        return result.stdout + result.stderr if result.returncode else result.stdout


def _documents(manifest: Manifest) -> list[str]:
    if isinstance(manifest, str):
        return [manifest]
    return [json.dumps(item) for item in ([manifest] if isinstance(manifest, Mapping) else manifest)]


def _in(namespace: str | None) -> list[str]:
    return [f"--namespace={namespace}"] if namespace else []
