"""Claude Code and Codex themselves, through a turn with a tool, set up as docs/agents.md says.

`make test-agents` runs this. AGENTS is the folder into which npm has installed them. A model that is small
enough to test with does not find the right call among their tools, so a proxy steers each turn's first request.
"""

import json
import os
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

SERVER, URL = "http://127.0.0.1:8000", "http://127.0.0.1:8001"
MODEL, KEY = "local", "made-up"
CONTEXT = 65_536  # as the agents are told, so that they do not compact. The turn fits the small model's 32,768
AUTHORIZATION = {"Authorization": f"Bearer {KEY}"}
NOTE = "The ferry leaves at 9:47."
PATIENCE = 1800  # seconds: each one's prompt has about 10,000 tokens
CODEX_CONFIG = f"""
model = "{MODEL}"
model_provider = "logitry"
model_context_window = {CONTEXT}
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"

[model_providers.logitry]
name = "Logitry"
base_url = "{URL}/v1"
env_key = "LOGITRY_API_KEY"
"""


def steered(body):
    """Greedy and short. Until the conversation has a call, biases make the model write the one that reads the note."""
    if "messages" in body:
        has_called = any(message["role"] == "assistant" for message in body["messages"])
        body |= {"temperature": 0, "max_tokens": 100}
        call = {"name": "Bash", "arguments": {"command": "cat note.txt"}}
    else:
        has_called = any(item["type"] == "function_call" for item in body["input"])
        body |= {"temperature": 0, "max_output_tokens": 100}
        call = {"name": "exec_command", "arguments": {"cmd": "cat note.txt"}}
    opening = tokens(messages=[{"role": "user", "content": "a"}])[-3:]
    ids = tokens(prompt=f"<tool_call>\n{json.dumps(call)}\n</tool_call>")  # as Granite and Qwen write it
    biases = [[opening + ids[: place + 1], 100] for place in range(len(ids))]
    return body if has_called else body | {"sequence_bias": biases}


def tokens(**body):
    return httpx.post(f"{SERVER}/tokenize", headers=AUTHORIZATION, json=body, timeout=PATIENCE).json()["tokens"]


class Proxy(BaseHTTPRequestHandler):
    def do_POST(self):
        body = steered(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        headers = {name: value for name, value in self.headers.items() if name.lower() != "content-length"}
        with httpx.stream("POST", SERVER + self.path, json=body, headers=headers, timeout=PATIENCE) as reply:
            self.send_response(reply.status_code)
            self.send_header("Content-Type", reply.headers["Content-Type"])
            self.end_headers()
            for data in reply.iter_raw():
                self.wfile.write(data)


@pytest.fixture(scope="module", autouse=True)
def proxy():
    with ThreadingHTTPServer(("127.0.0.1", 8001), Proxy) as listening:
        threading.Thread(target=listening.serve_forever).start()
        yield
        listening.shutdown()


@pytest.fixture(scope="module", autouse=True)
def server():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == [], "use run.sh"
    flags = ["--served-model-name", MODEL, "--api-key", KEY]
    command = [os.environ["LOGITRY"], "serve", os.environ["MODEL"], *flags]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    assert any("Serving" in line for line in process.stderr)
    yield
    process.terminate()
    print(log := process.communicate()[1])
    assert "Traceback" not in log


@pytest.fixture
def run(tmp_path):
    """Gives an agent's events, from a run in an empty environment with a home and a project of its own."""
    (project := tmp_path / "project").mkdir()
    (project / "note.txt").write_text(NOTE)

    def events(pattern, *arguments, **variables):
        [program] = Path(os.environ["AGENTS"]).resolve().glob(f"node_modules/{pattern}")
        variables |= {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "DO_NOT_TRACK": "1"}
        done = subprocess.run(
            [program, *arguments],
            env=variables,
            cwd=project,
            input="",
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        print(done.stdout, done.stderr)
        assert done.returncode == 0
        return [json.loads(line) for line in done.stdout.splitlines()]

    return events


def test_claude_code(run):
    *steps, end = run(
        "@anthropic-ai/claude-code-*/claude",
        *("-p", "Call the Bash tool with the command `cat note.txt`, then tell me when the ferry leaves."),
        *("--output-format", "stream-json", "--verbose", "--max-turns", "4"),
        *("--permission-mode", "dontAsk", "--allowedTools", "Bash(cat note.txt)"),
        ANTHROPIC_BASE_URL=URL,
        ANTHROPIC_API_KEY=KEY,
        ANTHROPIC_MODEL=MODEL,
        ANTHROPIC_DEFAULT_HAIKU_MODEL=MODEL,
        CLAUDE_CODE_MAX_CONTEXT_TOKENS=str(CONTEXT),
        **dict.fromkeys(["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"], "1"),
    )
    assert any(NOTE in json.dumps(step["message"]) for step in steps if step["type"] == "user")
    assert "9:47" in end["result"] and end["usage"]["cache_read_input_tokens"] > 5000


def test_codex(run, tmp_path):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text(CODEX_CONFIG)
    *steps, end = run(
        "@openai/codex-*/vendor/*/bin/codex",
        *("exec", "--json", "--skip-git-repo-check", "--sandbox", "read-only"),
        "Call the exec_command tool with the cmd `cat note.txt`, then tell me when the ferry leaves.",
        LOGITRY_API_KEY=KEY,
    )
    items = [step["item"] for step in steps if step["type"] == "item.completed"]
    assert any(NOTE in item["aggregated_output"] for item in items if item["type"] == "command_execution")
    assert "9:47" in items[-1]["text"] and end["usage"]["cached_input_tokens"] > 5000
