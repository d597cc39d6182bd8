"""The namespace that kubectl would use when none is given."""

from contextlib import suppress
from pathlib import Path

from kubernetes import config

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def context_namespace(kubeconfig: str | None, context: str | None) -> str:
    """Call it after `load_credentials`, which names whatever is wrong with the kubeconfig."""
    with suppress(config.ConfigException, OSError):
        contexts, current = config.list_kube_config_contexts(kubeconfig or "~/.kube/config")
        chosen = next((each for each in contexts if each["name"] == context), current)
        return str(chosen["context"].get("namespace") or "default")
    with suppress(OSError):
        return _OWN_NAMESPACE.read_text().strip()
    return "default"
