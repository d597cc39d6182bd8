"""Does two things as kubectl does: runs a command in a container, and finds the default namespace."""

import json
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from urllib.parse import quote

from kubernetes import config
from kubernetes.client.configuration import Configuration
from kubernetes.stream import ws_client

from adapters.k8s.client.credentials import SERVICE_ACCOUNT_DIRECTORY
from core.errors import Code, Refusal, Unreachable
from core.model.claim import ObjectRef

_TIMEOUT_SECONDS = 30
_OWN_NAMESPACE_FILE = SERVICE_ACCOUNT_DIRECTORY / "namespace"


def exec_in_pod(credentials: Configuration, pod: ObjectRef, container: str, argv: Sequence[str]) -> str:
    """Run a command and return its stdout. Raise Refusal if it cannot start, fails, or does not end."""
    session = _connect(credentials, pod, container, argv)
    try:
        session.run_forever(_TIMEOUT_SECONDS)
        out, errors, status = (session.read_channel(channel) for channel in (1, 2, 3))
        outcome = json.loads(status) if status else {"message": "it did not end"}
    except Exception as error:  # The websocket library has exception classes of its own.
        raise _failure(pod, argv, str(error)) from error
    finally:
        # Not `close`, which leaves the socket open if the server has hung up first.
        session.sock.shutdown()
    if outcome.get("status") != "Success":
        raise _failure(pod, argv, f"{outcome.get('message')}: {errors or out}".strip(": \n."))
    return str(out)


def _connect(
    credentials: Configuration, pod: ObjectRef, container: str, argv: Sequence[str]
) -> ws_client.WSClient:
    path = f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/pods/{quote(pod.name, safe='')}/exec"
    query = [("container", container), ("stdout", "true"), ("stderr", "true"), ("command", list(argv))]
    token = credentials.get_api_key_with_prefix("BearerToken", alias="authorization")
    url = ws_client.get_websocket_url(credentials.host.rstrip("/") + path, query)
    try:
        headers = {"authorization": token} if token else {}
        return _with_timeout(lambda: ws_client.WSClient(credentials, url, headers, capture_all=False))
    except Exception as error:
        status = getattr(error, "status_code", None)
        if status in (401, 403):
            cause = f"The API server at {credentials.host} does not let you run commands in pod {pod}"
            raise Unreachable(Code.API_FORBIDDEN, cause, "Grant get and create on pods/exec") from error
        answer = (getattr(error, "resp_body", None) or b"").decode(errors="replace").strip()
        raise _failure(pod, argv, answer or str(error) or "no answer") from error


def _with_timeout(connect: Callable[[], ws_client.WSClient]) -> ws_client.WSClient:
    """Connect on another thread, since the `kubernetes` package sets no deadline on the handshake."""
    outcome: Future[ws_client.WSClient] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(connect())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, name="exec", daemon=True).start()
    return outcome.result(_TIMEOUT_SECONDS)


def _failure(pod: ObjectRef, argv: Sequence[str], why: str) -> Refusal:
    cause = f"`{' '.join(argv)}` failed in pod {pod}: {why}"
    return Refusal(Code.API_REFUSED, cause, "Check that the container is running and has this command")


def context_namespace(kubeconfig: str | None, context: str | None) -> str:
    """Return the namespace that kubectl would use when none is given.

    Call it after `load_credentials`, which reports whatever is wrong with the kubeconfig.
    """
    with suppress(config.ConfigException, OSError):
        contexts, current = config.list_kube_config_contexts(kubeconfig or "~/.kube/config")
        chosen = next((each for each in contexts if each["name"] == context), current)
        return str(chosen["context"].get("namespace") or "default")
    with suppress(OSError):
        return _OWN_NAMESPACE_FILE.read_text().strip()
    return "default"
