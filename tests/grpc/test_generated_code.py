import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROTOS = "adapters/grpc/protos"


def generated(root):
    return {file.name: file.read_text() for file in (root / PROTOS).glob("*_pb2.py*")}


def test_the_generated_code_is_current(tmp_path):
    sources = [file.relative_to(ROOT) for file in (ROOT / PROTOS).glob("*.proto")]
    outputs = f"--python_out={tmp_path}", f"--pyi_out={tmp_path}"
    command = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=.", *outputs, *sources]
    subprocess.run(command, cwd=ROOT, check=True)
    assert generated(ROOT) == generated(tmp_path), "run `make protos`"
