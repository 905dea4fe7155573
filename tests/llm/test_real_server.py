"""`transformers serve`, with a small model that can call tools.

To test another server on this machine, such as llama-server, set DUPLEXLM_TEST_LLM_PORT.
"""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from duplexlm.dialogue.history import History
from duplexlm.llm.tools import tool_of
from tests.llm.asking import QUESTION, ask

# The server needs to be told how this model writes its calls.
RESPONSE_TEMPLATE = {
    "defaults": {"role": "assistant"},
    "start_anchor": "<|start_of_role|>assistant<|end_of_role|>",
    "fields": {
        "tool_calls": {
            "open_pattern": r"\s*<tool_call>",
            "close": "</tool_call>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        },
        "content": {"close": "<|end_of_text|>", "content": "text"},
    },
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    if port := os.environ.get("DUPLEXLM_TEST_LLM_PORT"):
        yield f"http://127.0.0.1:{port}/v1", None
        return
    folder = tmp_path_factory.mktemp("llm")
    patterns = ["*.json", "*.jinja", "*.safetensors"]
    hub = Path(snapshot_download("ibm-granite/granite-4.0-350m", allow_patterns=patterns))
    for file in hub.iterdir():
        if file.name != "tokenizer_config.json":
            (folder / file.name).symlink_to(file.resolve())
    config = json.loads((hub / "tokenizer_config.json").read_bytes())
    config["response_template"] = RESPONSE_TEMPLATE
    (folder / "tokenizer_config.json").write_text(json.dumps(config))

    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", folder]
    flags = ["--host", address[0], "--port", str(address[1]), "--dtype", "float32"]
    with subprocess.Popen(command + flags, env=os.environ | {"HF_HUB_OFFLINE": "1"}) as process:
        try:
            while not is_listening(address):
                assert process.poll() is None
                time.sleep(0.2)
            yield f"http://{address[0]}:{address[1]}/v1", str(folder)
        finally:
            process.kill()


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def test_it_answers(served):
    greeted = [{"role": "assistant", "content": "Hello."}, *QUESTION]  # as after --say
    result = ask(*served, greeted, options={"temperature": 0})
    assert (result.error, "Paris" in result.text) == (None, True)


def test_it_calls_a_tool_and_reads_the_result(served):
    def temperature(city: str) -> int:
        """Get the temperature in a city."""

    bare = {"type": "function", "function": {"name": "hang_up", "description": "End the call."}}
    history, tools = History(), (tool_of(temperature).schema, bare)
    history.add("user", "What is the temperature in Oslo?")
    (call,) = ask(*served, history.messages, tools).calls
    assert (call.name, json.loads(call.arguments)) == ("temperature", {"city": "Oslo"})
    history.add_calls([call])[0]["content"] = "17 degrees"
    assert "17" in ask(*served, history.messages, tools).text
