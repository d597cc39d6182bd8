import subprocess
import sys

from tests.support.paths import REPOSITORY

PROTOS = "adapters/grpc/protos"


def generated(root):
    return {file.name: file.read_text() for file in (root / PROTOS).glob("*_pb2.py*")}


def test_the_generated_code_is_current(tmp_path):
    sources = [file.relative_to(REPOSITORY) for file in (REPOSITORY / PROTOS).glob("*.proto")]
    outputs = f"--python_out={tmp_path}", f"--pyi_out={tmp_path}"
    command = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=.", *outputs, *sources]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    assert generated(REPOSITORY) == generated(tmp_path), "run `make protos`"
