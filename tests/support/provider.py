"""A model provider on loopback. It speaks each wire format strictly and keeps its own bill.

    with MockProvider() as provider:
        provider.script(calls(("sb_ping", {})), "done")
        run(provider.setup("deepseek") + 'print (ai_with_tools "" "go")')
        assert provider.requests[1].tool_results == ["pong"]

A model's name selects the rules: see `provider_rules`. Leaving the block fails the test if a
request broke one, unless the test has emptied `rejected`.
"""

import json
import math
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import provider_formats as formats
from support.provider_rules import Rejection, check_anthropic, check_openai, check_responses

KEY = "sk-canary-0123456789abcdef"
# US dollars for a million tokens in and out. DeepSeek's are those outside its peak hours.
PRICES = {
    "gpt-4o-mini": (0.15, 0.6),
    "gpt-6-luna": (0.1, 0.5),
    "anthropic.claude-haiku-5-5": (0.11, 0.55),
    "openai.gpt-6-luna": (0.11, 0.55),
    "text-embedding-3-small": (0.02, 0),
    "claude-haiku-5-5": (0.1, 0.5),
    "deepseek-flash": (0.15, 0.6),
}
# The most that gpt-4o-mini bills for an image, and what other models typically do.
IMAGE_TOKENS = {"gpt-4o-mini": 48_169, None: 1600}


@dataclass(frozen=True)
class Answer:
    text: str | None = "ok"
    # (name, arguments) pairs. Arguments that are a string are sent as they are.
    calls: tuple = ()
    reasoning: str | None = None
    # How much the model would write, if not the length of `text`. The request's cap cuts it.
    output_tokens: int | None = None
    # The provider's filter stops it.
    filtered: bool = False
    # False to report none; a map to add fields.
    usage: bool | dict = True
    # A stream stops midway: "clean" as if it were over, "abrupt" by dropping the connection.
    cut: str | None = None
    # With `body`, a raw response, which is not billed.
    status: int = 200
    body: str | None = None
    headers: dict = field(default_factory=dict)


def calls(*pairs, **options):
    return Answer(**{"text": None, "calls": pairs} | options)


def error(status, message="try later", **headers):
    body = json.dumps({"error": {"message": message}})
    return Answer(
        status=status, body=body, headers={k.replace("_", "-"): v for k, v in headers.items()}
    )


@dataclass
class Seen:
    """A request that arrived."""

    path: str
    headers: dict
    body: dict

    @property
    def format(self):
        if self.path.endswith(("/v1/messages", "awPredict")):
            return "anthropic"
        return "responses" if self.path.endswith("/responses") else "openai"

    @property
    def model(self):
        in_path = self.path.partition("/models/")[2].partition(":")[0]
        return in_path or self.body.get("model", "")

    @property
    def cap(self):
        names = ("max_completion_tokens", "max_tokens", "max_output_tokens")
        return next(filter(None, map(self.body.get, names)), None)

    @property
    def messages(self):
        """Those of a Responses request are put as chat completions have them."""
        if self.format != "responses" or isinstance(self.body.get("input"), str):
            return self.body.get("messages", [])
        kinds = {
            "function_call": lambda item: {"role": "assistant", "tool_calls": [{"function": item}]},
            "function_call_output": lambda item: {"role": "tool", "content": item["output"]},
            "reasoning": lambda _: {"role": "assistant"},
        }
        return [kinds.get(item.get("type"), dict)(item) for item in self.body["input"]]

    @property
    def system(self):
        texts = [m["content"] for m in self.messages if m["role"] == "system"]
        return self.body.get("system") or self.body.get("instructions") or "".join(texts)

    @property
    def turns(self):
        """(role, text) of each message but the system's, alike for all formats."""
        turns = []
        for message in self.messages:
            content = message.get("content") or ""
            for block in content if isinstance(content, list) else [{"text": content}]:
                if block.get("type") == "tool_result":
                    turns.append(("tool", block["content"]))
                elif message["role"] == "tool" or (
                    block.get("text") and message["role"] != "system"
                ):
                    turns.append((message["role"], block["text"]))
        return turns

    @property
    def user(self):
        return [text for role, text in self.turns if role == "user"][-1]

    @property
    def tool_results(self):
        return [text for role, text in self.turns if role == "tool"]

    @property
    def tools(self):
        """The schema of each tool offered, by name."""
        tools = [tool.get("function", tool) for tool in self.body.get("tools", [])]
        return {tool["name"]: tool.get("parameters") or tool["input_schema"] for tool in tools}


class MockProvider:
    def __init__(self):
        self.requests = []
        self.rejected = []
        self.bill = 0.0
        self.most_at_once = 0
        self.prices = dict(PRICES)
        # Real text has about 4. With 1, each prompt costs the most that it can.
        self.bytes_per_token = 4
        # Used once the script has run out: an answer, a text, or a function of the request.
        self.default = "ok"
        self._script = []
        self._at_once = 0
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.authority = self.url.removeprefix("http://")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        assert self.rejected == []

    def script(self, *answers):
        """The next answers, in order. Each is like `default`."""
        self._script += answers

    def setup(self, provider="openai", config=""):
        """Pipe source that selects this server, with a key. OpenAI's model is one that does not
        reason, so that its usual cap is small."""
        if provider == "openai" and not re.search(r"\bmodel:", config):
            config = f'model: "gpt-4o-mini"{config and ", "}{config}'
        key = "" if provider == "ollama" else f'ai_set_key "{provider}" "{KEY}"\n'
        return f'ai_provider "{provider}" {{host: "{self.url}"{config and ", "}{config}}}\n{key}'

    def handle(self, seen):
        """A raw answer, or a JSON response, or the events of a stream."""
        with self._lock:
            self.requests.append(seen)
            number = len(self.requests)
        checks = {"anthropic": check_anthropic, "responses": check_responses}
        try:
            checks.get(seen.format, check_openai)(seen)
        except Rejection as rejection:
            self.rejected.append(str(rejection))
            return error(rejection.status, str(rejection)), None
        answer = self._next_answer(seen)
        if answer.body is not None:
            return answer, None
        answer, used = self._billed(seen, answer)
        return answer, getattr(formats, seen.format)(seen, answer, used, number)

    def _next_answer(self, seen):
        with self._lock:
            answer = self._script.pop(0) if self._script else self.default
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            answer = answer(seen) if callable(answer) else answer
        finally:
            with self._lock:
                self._at_once -= 1
        return Answer(answer) if isinstance(answer, str) else answer

    def _billed(self, seen, answer):
        body, model = seen.body, seen.model
        texts = [body.get(name, "") for name in ("system", "instructions")]
        texts += [body["input"]] if isinstance(body.get("input"), str) else []
        texts += [json.dumps(tool) for tool in body.get("tools", [])]
        prompt = 3 + (300 if "tools" in body else 0)
        for message in seen.messages:
            content = message.get("content") or ""
            prompt += 4
            texts += [message.get("reasoning_content", "")]
            texts += [json.dumps(call["function"]) for call in message.get("tool_calls", [])]
            for block in content if isinstance(content, list) else [{"text": content}]:
                if block.get("type") in ("image", "image_url", "input_image"):
                    prompt += IMAGE_TOKENS.get(model, IMAGE_TOKENS[None])
                texts += [
                    str(block.get(key, "")) for key in ("text", "content", "input", "thinking")
                ]
        prompt += self._tokens("".join(texts))
        written = (answer.text or "") + (answer.reasoning or "") + str(answer.calls or "")
        writes = "input" not in body or seen.format == "responses"
        wanted = answer.output_tokens or self._tokens(written) if writes else 0
        output = min(wanted, seen.cap or wanted)
        if output < wanted and answer.text:
            answer = replace(answer, text=answer.text[: output * self.bytes_per_token])
        per_input, per_output = self.prices.get(model, (0, 0))
        with self._lock:
            self.bill += (prompt * per_input + output * per_output) / 1e6
        return answer, formats.Used(prompt, output, output < wanted)

    def _tokens(self, text):
        return math.ceil(len(text.encode()) / self.bytes_per_token)


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer, content = self.server.provider.handle(Seen(self.path, headers, body))
        self.send_response(answer.status)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        if isinstance(content, list):
            self._stream(content, answer.cut)
            return
        data = (answer.body if content is None else json.dumps(content)).encode()
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, events, cut):
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events[: len(events) // 2] if cut else events:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event.encode()), event.encode()))
        if cut == "abrupt":
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
