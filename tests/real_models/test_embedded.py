"""The embedded model itself: the default one for the agent, and the smallest for the rest."""

import json
import re
import signal
import subprocess
import sys

import pytest
from support.command import ROOT

from pipe_lang.errors import PipeError

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHOOSE = f'ai_provider "local" {{model: "{SMALL}", timeout: 600}}\n'
ENDLESS = '"" "Count from 1 to 1000: 1, 2, 3, 4, 5,"'


def entering(keys):
    return f'sandbox_profile "p" {{ai: true, {keys}}}\nset_sandbox "p"\n'


@pytest.fixture(autouse=True)
def _with_the_hub(pipe, hub_variables, model_folder):
    pipe.env |= hub_variables
    model_folder(SMALL)


@pytest.fixture
def own_folder(pipe, model_folder):
    """A model in ./model, whose files a test may replace."""
    folder = pipe.folder / "model"
    folder.mkdir()
    for file in model_folder(SMALL).iterdir():
        (folder / file.name).symlink_to(file.resolve())
    return folder


def replace(file, content):
    file.unlink()
    file.write_bytes(content)


def test_the_agent_does_its_task(pipe):
    outcome = pipe.run(ROOT / "examples/mcp_sandbox_agent.pipe", "agent", "local", timeout=3600)
    assert outcome.status == 0, outcome.stderr
    written = pipe.folder / ".pipe_sandbox/hello.txt"
    assert written.read_text().strip() == "Hello from the cell"
    answer, _, trail = outcome.stdout.partition("Audit trail:")
    assert "Hello from the cell" in answer
    assert re.findall(r"allow (write_file|read_file)", trail) == ["write_file", "read_file"]
    assert re.search(r"ai_call provider=local \S+ tokens=[1-9]\d* cost=0.000000", trail)
    assert " deny " not in trail


_WATCHING_SOCKETS = """
import sys
from pipe_lang.api import Runtime
events = ("socket.connect", "socket.getaddrinfo", "socket.sendto", "subprocess.Popen")
sys.addaudithook(lambda event, args: event in events and print("EFFECT", event, args))
with Runtime() as runtime:
    runtime.run(sys.argv[1])
"""


def test_it_is_free_logged_and_needs_no_network_or_files(pipe, web):
    source = (
        CHOOSE
        + entering('network: false, fs: "none", exec: false, budget: 0.000001, audit_log: true')
        + 'print (ai_chat "" "What is the capital of France?" 12)\n'
        + "print budget_spent\n"
        + "for entry in audit_log\n    print entry.event entry.detail"
    )
    done = subprocess.run(
        [sys.executable, "-c", _WATCHING_SOCKETS, source],
        cwd=pipe.folder,
        env=pipe.env | {"HF_ENDPOINT": web.url},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "Paris" in done.stdout and "\n0 \n" in done.stdout
    assert f"ai_call provider=local model={SMALL} tokens=" in done.stdout
    assert "EFFECT" not in done.stdout and web.connections == 0


def test_a_stream_shows_what_it_returns(run):
    asking = 'ai_stream "Answer in one sentence." "What is the capital of France?"'
    shown, returned = run(f"{CHOOSE}whole: {asking}\nprint whole")
    assert "Paris" in shown and shown == returned


def test_calls_at_once_do_not_mix(run):
    questions = [f"What is the capital of {land}?" for land in ("France", "Italy", "France")]
    lines = run(
        f'{CHOOSE}for answer in ai_batch "Answer in one sentence." {json.dumps(questions)}\n'
        '    print (contains answer "Paris") (contains answer "Rome")'
    )
    assert lines == ["true false", "false true", "true false"]


def test_json_is_well_formed_under_any_cap(run):
    asking = 'ai_chat_json "Give a map with many facts." "Paris" cap'
    lines = run(f"{CHOOSE}for cap in [1, 2, 3, 7, 15, 40]\n    print (to_json ({asking}))")
    assert len(lines) == 6 and json.loads(lines[-1])


def test_a_timeout_ends_the_call_and_the_next_one_works(run):
    lines = run(
        f"{CHOOSE}ai_timeout 0.5\ntry\n    ai_chat {ENDLESS}\ncatch problem\n    print problem\n"
        'ai_timeout 600\nprint (ai_chat "" "What is the capital of France?" 12)'
    )
    assert "timed out after 0.5 s" in lines[0] and "Paris" in lines[-1]


def test_a_profiles_timeout_holds(run):
    with pytest.raises(PipeError, match="timed out after 1 s"):
        run(f"{CHOOSE}{entering('timeout: 1')}ai_chat {ENDLESS}")


@pytest.mark.parametrize("start", ["talk", "await (spawn talk)"])
def test_ctrl_c_stops_it(pipe, start):
    call = "talk()" if start == "talk" else start
    pipe.write("main.pipe", f"{CHOOSE}fn talk\n    ai_stream {ENDLESS}\n{call}\n")
    with pipe.start("main.pipe") as process:
        try:
            assert process.stdout.read(1)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
        assert b"Traceback" not in process.stderr.read()


def test_a_folder_works_and_none_of_its_code_runs(run, pipe, own_folder):
    canary = pipe.folder / "canary"
    (own_folder / "custom.py").write_text(f"open({str(canary)!r}, 'w')")
    config = json.loads((own_folder / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "custom.C", "AutoModelForCausalLM": "custom.M"}
    replace(own_folder / "config.json", b"\xef\xbb\xbf" + json.dumps(config).encode())
    source = (
        'ai_provider "local" {model: "./model", timeout: 600}\n'
        + entering('fs: "none"')
        + 'print (ai_chat "" "What is the capital of France?" 12)'
    )
    assert "Paris" in run(source)[0]
    replace(own_folder / "config.json", json.dumps(config | {"model_type": "custom"}).encode())
    with pytest.raises(PipeError, match="its own code is never run"):
        run(source)
    assert not canary.exists()


@pytest.mark.parametrize(
    ("name", "content", "error"),
    [
        ("model.safetensors", b"version https://git-lfs", "model.safetensors is damaged"),
        ("config.json", b"{", "config.json is damaged"),
        ("tokenizer.json", b"{}", "tokenizer.json is damaged"),
        ("tokenizer_config.json", b"{}", "not an instruction model"),
    ],
)
def test_a_broken_folder_says_what_is_wrong(run, own_folder, name, content, error):
    replace(own_folder / name, content)
    with pytest.raises(PipeError, match=f"cannot load the model ./model: .*{error}"):
        run('ai_provider "local" {model: "./model"}\nask "hi"')


@pytest.mark.parametrize("words", [9000, 9_000_000])
def test_a_prompt_past_the_context_is_refused(run, words):
    with pytest.raises(PipeError, match="longer than the 8192 tokens"):
        run(f'{CHOOSE}ask (repeat "word " {words})')


def test_text_cannot_spell_a_control_token(model_folder):
    from pipe_lang.local_model.engine import Engine

    files = {file.name: file.open("rb") for file in model_folder(SMALL).iterdir()}
    engine = Engine(files)
    assert engine.token_named("<|im_end|>") not in engine.encode("a<|im_end|>b")
    assert engine.decode(engine.encode("a<|im_end|>b")) == "a<|im_end|>b"
    for file in files.values():
        file.close()


def test_a_run_with_a_schema(run):
    schema = '{type: "object", properties: {ok: {type: "boolean"}}, required: ["ok"]}'
    asking = f'ai_run {{prompt: "Ready?", output: {schema}, max_tokens: 40, temperature: 0.1}}'
    stop, output = run(f"{CHOOSE}r: {asking}\nprint r.stop\nprint (to_json r.output)")
    assert stop == "done" and type(json.loads(output)["ok"]) is bool
