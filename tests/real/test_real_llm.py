import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import unskew

pytestmark = pytest.mark.real
LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASK = {"target": "pet", "columns": {"pet": {"cat": ["a tabby"], "dog": ["a pug"]}}}


@pytest.fixture
def endpoint():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", LLM, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command) as server:
        try:
            for _ in range(240):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0 or server.poll() is not None:
                        break
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.mark.parametrize("where", ["here", pytest.param("endpoint", marks=pytest.mark.long)])
def test_a_real_model_adds_descriptions(tmp_path, request, where):
    endpoint = request.getfixturevalue("endpoint") if where == "endpoint" else None
    task = unskew.describe(TASK, llm=LLM, endpoint=endpoint, count=3, output=tmp_path / "task.toml")
    assert sum(map(len, task.descriptions("pet"))) > 2
