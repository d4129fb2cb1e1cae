"""Makes the stubs, as the package `offerd.v1`, from the .proto files of this checkout."""

import subprocess
import sys
from pathlib import Path

from setuptools import setup

here = Path(__file__).resolve().parent
outputs = [f"--{kind}_out={here / 'src'}" for kind in ("python", "pyi", "grpc_python")]
protos = ["offerd/v1/common.proto", "offerd/v1/framework.proto"]
protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, *protos]
subprocess.run(protoc, cwd=here / "../../proto", check=True)
setup()
