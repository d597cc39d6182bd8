"""These helpers give a server on loopback its certificates."""

import shutil
import ssl

import pytest

from tests.support.cluster.commands import run


def certified(directory, name):
    if not shutil.which("openssl"):
        pytest.skip("this machine has no openssl")
    key, certificate = directory / f"{name}.key", directory / f"{name}.crt"
    request = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN={name}"
    names = f"subjectAltName=IP:127.0.0.1,DNS:{name}.test"
    run([*request.split(), "-addext", names, "-keyout", key, "-out", certificate])
    return str(certificate), key


def server_tls(directory):
    """Return a server's context, and the certificate to trust it by."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*(own := certified(directory, "own")))
    return context, own[0]
