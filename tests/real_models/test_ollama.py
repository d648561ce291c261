"""Each wire format against a real Ollama, started here on a loopback port of its own."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.command import ROOT

from pipe_lang.errors import PipeError

OLLAMA = os.environ.get("OLLAMA") or str(ROOT / ".fixtures/ollama/bin/ollama")
MODEL = "smol"
# The provider and config by which each format is asked.
FORMATS = {
    "chat": ("openai", ""),
    "responses": ("openai", ', api: "responses"'),
    "messages": ("anthropic", ""),
}


@contextmanager
def serving(home, model, *options):
    source = home / "source"
    shutil.copytree(model, source)
    shutil.copy(Path(__file__).with_name("Modelfile"), source)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {"HOME": str(home), "PATH": os.defpath, "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}

    def ollama(*words):
        return subprocess.run([OLLAMA, *words], env=env, cwd=source, capture_output=True, text=True)

    with (home / "log").open("wb") as log:
        server = subprocess.Popen(
            [OLLAMA, "serve"], env=env, stdout=log, stderr=log, start_new_session=True
        )
    try:
        while ollama("list").returncode:
            assert server.poll() is None, (home / "log").read_text()
            time.sleep(0.2)
        made = ollama("create", MODEL, *options)
        assert made.returncode == 0, made.stderr[-2000:]
        yield address
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
        shutil.rmtree(source)
        shutil.rmtree(home / ".ollama", ignore_errors=True)


@pytest.fixture(scope="module")
def address(tmp_path_factory, model_folder):
    model = model_folder("HuggingFaceTB/SmolLM2-1.7B-Instruct")
    with serving(tmp_path_factory.mktemp("ollama"), model, "-q", "q8_0") as address:
        yield address


@pytest.fixture(scope="module")
def small_address(tmp_path_factory, model_folder):
    model = model_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    with serving(tmp_path_factory.mktemp("ollama"), model) as address:
        yield address


@pytest.fixture(params=FORMATS)
def ask(request, address, run):
    return lambda source: run(choosing(request.param, address) + source)


def choosing(wire, address):
    """Source that points one format at Ollama, under a budget and with no `network`."""
    provider, api = FORMATS[wire]
    config = f'{{host: "http://{address}", model: "{MODEL}", timeout: 900{api}}}'
    prices = "{smol: {input: 1, output: 2}, absent: {input: 1, output: 2}}"
    return (
        f'ai_provider "{provider}" {config}\nai_set_key "{provider}" "canary-4f9a"\n'
        f'sandbox_profile "p" {{ai: true, network: false, budget: 1, prices: {prices}}}\n'
        'set_sandbox "p"\n'
    )


@pytest.mark.parametrize("wire", FORMATS)
def test_a_run_with_a_schema(run, small_address, wire):
    schema = '{type: "object", properties: {ok: {type: "boolean"}}, required: ["ok"]}'
    # Ollama's messages format enforces no schema, so the model is shown what to write.
    shown = '{role: "user", text: "Ready?"}, {role: "assistant", text: "{\\"ok\\": true}"}'
    stop, kind, streamed, paid = run(f"""{choosing(wire, small_address)}
pieces: []
r: ai_run {{messages: [{shown}], prompt: "Ready?", output: {schema}, max_tokens: 16,
    max_rounds: 1, temperature: 0, on_event: (fn event: push pieces event.text)}}
print r.stop (to_json r.text)
print (r.output != nil && r.output.ok == (r.output.ok == true))
print (join(pieces, "") == r.text)
print (r.cost > 0 && r.cost < 0.001)""")
    assert stop.startswith("done ") and [kind, streamed, paid] == ["true"] * 3


def test_chat(ask):
    *answer, tokens = ask('print (ask "What is the capital of France?")\nprint ai_tokens')
    assert "Paris" in answer[0] and 20 < int(tokens) < 200


def test_a_stream_reports_its_usage(ask):
    shown, returned, tokens = ask(
        'whole: ai_stream "Be brief." "What is the capital of Italy?"\nprint whole\nprint ai_tokens'
    )
    assert "Rome" in shown and shown == returned and 20 < int(tokens) < 200


def test_a_tool_loop(ask):
    lines = ask(
        'fn weather city\n    print "asked about" city\n    "17 degrees and rain"\n'
        'ai_tool "weather" "The weather in a city" {city: "The name of the city"} weather\n'
        'print (ai_with_tools "Use the tools." "What is the weather in Oslo?" 4)'
    )
    assert lines[0] == "asked about Oslo" and "17" in lines[-1]


def test_an_unknown_model_is_the_servers_error(ask):
    with pytest.raises(PipeError, match=r"API error 404: .*not found"):
        ask('ai_model "absent"\nask "hi"')


def test_the_agent_example(pipe, address):
    outcome = pipe.run(
        *(ROOT / "examples/mcp_sandbox_agent.pipe", "agent", "ollama"),
        env={"OLLAMA_HOST": address, "OLLAMA_MODEL": MODEL},
        timeout=1800,
    )
    assert outcome.status == 0, outcome.stderr
    assert "Hello from the cell" in (pipe.folder / ".pipe_sandbox/hello.txt").read_text()
    assert "ai_call provider=ollama model=smol" in outcome.stdout
