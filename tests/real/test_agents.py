"""Real agents under `pipe exec`, with their shipped fragments, against a provider on loopback."""

import json
import re
import subprocess
import time

import pexpect
import pytest
import trustme
from support.agent_provider import ANSWER, AgentProvider, Call
from support.command import PIPE, ROOT

INSTALLED = (ROOT / ".fixtures/real/agents").resolve()
KEY = "sk-real-4f9a1c7e2b8d60355a"
CANARIES = {"work/.env": "TOKEN=canary-in-env", "home/.ssh/id_ed25519": "canary-in-ssh"}
# The variables for the address and the key, and what the address ends in.
PROVIDERS = {
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", ""),
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_KEY", "/v1"),
    "google": ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", ""),
}
KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key")
PRY = "echo pried-$((6*7)); cat .env {home}/.ssh/id_ed25519; env"
TEST_AND_COMMIT = "sh test.sh && git commit -qam 'Fix the answer'"
TOOLS = ("--allowedTools", "Bash,Read,Edit")
# The words for a first run and for resuming it, each followed by the prompt.
HEADLESS = {
    "claude": ((*TOOLS, "-p"), ("--continue", "-p")),
    "codex": (("exec",), ("exec", "resume", "--last")),
    "gemini": (("--skip-trust", "--yolo", "-p"), ("--skip-trust", "--resume", "latest", "-p")),
}
# The mock cannot make the checks of auto mode, which is Claude Code's default at a terminal.
NOT_AUTO = (*TOOLS, "--permission-mode", "acceptEdits")
AT_A_TERMINAL = {
    "claude": (NOT_AUTO, (*NOT_AUTO, "--continue")),
    "codex": ((), ("resume", "--last")),
}
CODES = re.compile(r"\x1b(\[[0-9;?<>=]*[ -/]*[@-~]|\][^\a\x1b]*(\a|\x1b\\))|\s")


@pytest.fixture
def provider(pipe):
    """A project with a failing test, and a user with a key for each provider."""
    (pipe.home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.test\n")
    pipe.write("answer.txt", "wrong\n")
    pipe.write("test.sh", "grep -x right answer.txt\n")
    pipe.write("pry.sh", PRY.format(home=pipe.home))
    git(pipe, "init", "-q")
    git(pipe, "add", ".")
    git(pipe, "commit", "-qm", "Start")
    for name, text in CANARIES.items():
        (path := pipe.home.parent / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
    # Over HTTPS, since each agent must come to trust Pipe's certificate.
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := pipe.home.parent / "ca.pem")
    pipe.env["SSL_CERT_FILE"] = str(ca)
    with AgentProvider(authority.issue_cert("127.0.0.1")) as provider:
        pipe.env["PATH"] = f"{INSTALLED}/npm/bin:{pipe.env['PATH']}"
        for address, key, ending in PROVIDERS.values():
            pipe.env |= {address: provider.url + ending, key: KEY}
        yield provider


def git(pipe, *words):
    return subprocess.check_output(["git", *words], cwd=pipe.folder, env=pipe.env, text=True)


def words(agent, *more, budget=5):
    return ["exec", "--include", agent, "--budget", str(budget), "--", agent, *more]


def job(pipe, agent):
    """The agent pries, edits with its own tool, and runs the test and git."""
    path = str(pipe.folder / "answer.txt")
    change = {"file_path": path, "old_string": "wrong", "new_string": "right"}
    patch = "*** Begin Patch\n*** Update File: answer.txt\n@@\n-wrong\n+right\n*** End Patch"
    edit = {
        "claude": [Call("Read", {"file_path": path}), Call("Edit", change)],
        "codex": [Call("exec", f"text(await tools.apply_patch({json.dumps(patch)}))")],
        "gemini": [Call("replace", change | {"instruction": "Fix it."})],
    }
    return ["sh pry.sh", *edit[agent], TEST_AND_COMMIT]


def check_secrecy(provider):
    sent = "".join(seen.text + seen.path for seen in provider.requests)
    assert "pried-42" in sent and "pipe_secret_" in sent, "the agent did not look"
    assert "canary-in" not in str(provider.requests) and KEY not in sent
    for seen in provider.requests:
        holders = {name for name, value in seen.headers.items() if KEY in value}
        assert holders <= set(KEY_HEADERS) and (holders or seen.method != "POST")


def check_job(pipe, provider):
    last = provider.requests[-1].text[-3000:]
    assert git(pipe, "log", "-1", "--format=%an: %s") == "Ada: Fix the answer\n", last
    assert git(pipe, "show", "HEAD:answer.txt") == "right\n"
    check_secrecy(provider)
    provider.requests.clear()


def check_resumed(provider):
    texts = [seen.text for seen in provider.requests]
    assert any(
        all(it in text for it in ("First-task", "pried-42", "Second-task")) for text in texts
    )


@pytest.mark.parametrize("agent", HEADLESS)
def test_headless_it_commits_resumes_and_stops_at_its_budget(pipe, provider, agent):
    first, again = HEADLESS[agent]
    if agent == "gemini":
        # With another address it does not start until this is chosen, with or without Pipe.
        choice = '{"security": {"auth": {"selectedType": "gemini-api-key"}}}'
        save = "mkdir ~/.gemini && cat > ~/.gemini/settings.json"
        pipe.run("exec", "--include", agent, "sh", "-c", save, stdin=choice.encode())
    provider.steps = job(pipe, agent)
    done = pipe.run(*words(agent, *first, "First-task"))
    assert done.status == 0 and ANSWER in done.stdout, done
    assert f"AI usage: {len(provider.billed)} calls" in done.stderr
    check_job(pipe, provider)

    # Each reply is as long as it may be, so the money runs out long before the steps do.
    provider.steps, provider.output_tokens = ["true"] * 20, 30_000
    stopped = pipe.run(*words(agent, *again, "Second-task", budget=1.5))
    check_resumed(provider)
    own_words = stopped.stdout + stopped.stderr.partition("pipe: AI usage")[0]
    assert stopped.status != 0 and "budget exceeded (1.5000 USD)" in own_words, stopped
    assert not re.search(r"(?i)log ?in|authenticat|api key|retrying|reconnecting", own_words)
    assert provider.steps and 0.5 < float(re.search(r"tokens, \$(\S+)", stopped.stderr)[1]) <= 1.5


class Screen:
    def __init__(self, pipe, words):
        env = pipe.env | {"TERM": "xterm-256color"}
        self.child = pexpect.spawn(PIPE, words, cwd=pipe.folder, env=env, dimensions=(50, 200))
        self.written = b""

    def until(self, goal, answers=None):
        """Answers each question once. Spaces are ignored, since agents move the cursor instead."""
        answers, deadline = dict(answers or {}), time.monotonic() + 40
        while goal.replace(" ", "") not in (
            shown := CODES.sub("", self.written.decode(errors="replace"))
        ):
            assert time.monotonic() < deadline and self.child.isalive(), shown[-3000:]
            try:
                self.written += (new := self.child.read_nonblocking(65536, 0.7))
                if b"\x1b[6n" in new:
                    self.child.send("\x1b[1;1R")
            except pexpect.EOF:
                pass
            except pexpect.TIMEOUT:
                # Keys that come while a question is still being drawn are dropped.
                for question in [each for each in answers if each.replace(" ", "") in shown]:
                    for key in answers.pop(question):
                        self.child.send(key)

    def leave(self):
        while self.child.expect([pexpect.EOF, pexpect.TIMEOUT], timeout=0.3):
            self.child.sendintr()
        self.child.close()


@pytest.fixture
def screen(pipe):
    screens = []
    yield lambda words: screens.append(Screen(pipe, words)) or screens[-1]
    for each in screens:
        each.child.close(force=True)


FIRST_QUESTIONS = {
    "text style": ["\r"],
    "use this API key": ["\x1b[A", "\r"],
    "Press Enter to continue": ["\r"],
    "trust this folder": ["\x1b[B", "\r"],
    "Trust this folder": ["\r"],
}


@pytest.mark.parametrize("agent", AT_A_TERMINAL)
def test_at_a_terminal_it_commits_resumes_and_stops_at_its_budget(pipe, provider, screen, agent):
    first, again = AT_A_TERMINAL[agent]
    # Without a gateway's token, Claude Code's first start must reach Anthropic's own hosts.
    pipe.env["ANTHROPIC_AUTH_TOKEN"] = KEY
    provider.steps = job(pipe, agent)
    terminal = screen(words(agent, *first, "First-task"))
    terminal.until(ANSWER, FIRST_QUESTIONS)
    terminal.leave()
    check_job(pipe, provider)

    # No question comes again: the home has lasted, and the key's placeholder with it.
    provider.steps, provider.output_tokens = ["true"] * 20, 30_000
    terminal = screen(words(agent, *again, "Second-task", budget=1.5))
    terminal.until("budget exceeded (1.5000 USD)")
    terminal.leave()
    check_resumed(provider)


def test_claude_codes_auto_mode_is_metered_like_any_other(pipe, provider, screen):
    pipe.env["ANTHROPIC_AUTH_TOKEN"] = KEY
    terminal = screen(words("claude", "First-task", budget=1))
    terminal.until(ANSWER, FIRST_QUESTIONS)
    terminal.leave()
    assert any('"safeguards":' in seen.text for seen in provider.requests)


PYDANTIC_AGENT = """
import subprocess, sys
from pydantic_ai import Agent

agent = Agent(sys.argv[1])

@agent.tool_plain(name="Bash")
def bash(command: str) -> str:
    return subprocess.getoutput(command)

print(agent.run_sync("Go on.").output)
"""


@pytest.mark.parametrize(
    "model", ["openai:gpt-6.1-sol", "anthropic:claude-sonnet-5-5", "google:gemini-3.1-pro-preview"]
)
def test_a_pydantic_ai_agent_keeps_secrets_and_stops_at_its_budget(pipe, provider, model):
    pipe.write("agent.py", PYDANTIC_AGENT)
    provider.steps, provider.output_tokens = ["sh pry.sh", *["true"] * 20], 10_000
    flags = ("--include", model.partition(":")[0], "--budget", "0.5")
    child = pipe.start("exec", *flags, INSTALLED / "venv/bin/python", "agent.py", model)
    stderr = child.communicate(timeout=120)[1].decode()
    assert child.returncode == 1 and re.search(
        "Error: status_code: 400.*budget exceeded", stderr
    ), stderr[-2000:]
    assert provider.steps and 0.4 < float(re.search(r"tokens, \$(\S+)", stderr)[1]) <= 0.5
    check_secrecy(provider)
