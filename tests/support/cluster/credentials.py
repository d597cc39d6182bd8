"""The cluster's one key pair, its tokens and its kubeconfig files."""

import base64
import json
import secrets

from .commands import run
from .layout import API_SERVICE_IP, NODE_IP, NODE_NAME, Layout

# The kubelet has only a node's rights, as in a real cluster.
USERS = {"admin": ("admin", "system:masters"), "kubelet": (f"system:node:{NODE_NAME}", "system:nodes")}


class Credentials:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.key = layout.directory / "cluster.key"
        self.certificate = layout.directory / "cluster.crt"
        self.token_file = layout.directory / "tokens.csv"
        self.tokens = {user: secrets.token_hex(16) for user in USERS}
        self.token_file.write_text(
            "".join(f"{self.tokens[user]},{name},{user},{group}\n" for user, (name, group) in USERS.items())
        )
        self._make_certificate()

    def write_kubeconfig(self, name: str, *, user: str, port: int) -> None:
        cluster = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority-data": base64.b64encode(self.certificate.read_bytes()).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": self.tokens[user]}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        path = self._layout.kubeconfig(name)
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))

    def _make_certificate(self) -> None:
        names = f"IP:127.0.0.1,IP:{NODE_IP},IP:{API_SERVICE_IP},DNS:kubernetes.default.svc"
        run(["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", self.key])
        request = ["openssl", "req", "-x509", "-new", "-key", str(self.key), "-subj", "/CN=gpudra-test"]
        run([*request, "-days", "30", "-addext", f"subjectAltName={names}", "-out", self.certificate])
