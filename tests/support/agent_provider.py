"""A model provider on loopback for real agents. It has them run shell commands.

    with AgentProvider() as provider:
        provider.steps += ["make test"]

It speaks Anthropic's messages, OpenAI's responses and chat, and Gemini's format. A request that
offers a shell gets the next step. Any other, and each after the last step, gets `ANSWER`.
"""

import json
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

ANSWER = "All-done-here"
PROMPT_TOKENS = 1000
_ROUTING = json.dumps({"complexity_reasoning": "Hard.", "complexity_score": 90})
# Each agent's tool that runs a command, and its arguments. Codex's `exec` takes JavaScript.
SHELLS = {
    "Bash": lambda line: {"command": line},
    "run_shell_command": lambda line: {"command": line},
    "exec_command": lambda line: {"cmd": line},
    "exec": lambda line: f"text(await tools.exec_command({json.dumps({'cmd': line})}))",
}


class Seen(NamedTuple):
    method: str
    path: str
    headers: dict
    text: str


class Call(NamedTuple):
    name: str
    # A map, or the text for a free-form tool.
    arguments: dict | str


class AgentProvider:
    def __init__(self, certificate=None):
        """With one of trustme's certificates, it speaks HTTPS."""
        self.requests = []
        # Each is a shell command or a `Call`.
        self.steps = []
        # How much each reply would write. The request's cap cuts it.
        self.output_tokens = 20
        # The model and the output tokens of each reply.
        self.billed = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.authority = f"127.0.0.1:{self._server.server_port}"
        self.url = f"{'https' if certificate else 'http'}://{self.authority}"
        if certificate:
            certificate.configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, seen):
        """A JSON reply, the events of a stream, or None for an unknown path."""
        path = seen.path.partition("?")[0]
        name = path.replace(":", "/").rpartition("/")[2]
        if name in ("count_tokens", "input_tokens", "countTokens"):
            return {"input_tokens": PROMPT_TOKENS, "totalTokens": PROMPT_TOKENS}
        if seen.method != "POST" or name not in _FORMATS:
            return None
        body = json.loads(seen.text)
        caps = ("max_tokens", "max_output_tokens", "max_completion_tokens", "maxOutputTokens")
        given = body | body.get("generationConfig", {})
        output = min([self.output_tokens, *(given[cap] for cap in caps if given.get(cap))])
        model = body.get("model") or path.rpartition("/")[2].partition(":")[0]
        self.billed.append((model, output))
        # Gemini CLI asks a small model which model to use, and asks again until it gets JSON.
        text = (
            _ROUTING
            if "complexity_score" in given.get("responseJsonSchema", {}).get("required", ())
            else ANSWER
        )
        whole, events = _FORMATS[name](
            model, self._next_call(seen), text, output, len(self.requests)
        )
        return events if body.get("stream") or name.startswith("stream") else whole

    def _next_call(self, seen):
        offered = json.dumps(body := json.loads(seen.text))
        shell = next((name for name in SHELLS if f'"name": "{name}"' in offered), None)
        # Codex asks for a conversation's title with all its tools on offer.
        if not shell or not self.steps or "format" in body.get("text", {}):
            return None
        step = self.steps.pop(0)
        return step if isinstance(step, Call) else Call(shell, SHELLS[shell](step))


def _messages(model, call, text, output, number):
    if call:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": call.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        content = block | {"input": call.arguments}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
        content = block | {"text": text}
    ending = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": output}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model}
    opening = message | {"content": [], "usage": usage | {"output_tokens": 1}}
    return message | ending | {"content": [content], "usage": usage}, [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": output}},
        {"type": "message_stop"},
    ]


def _responses(model, call, text, output, number):
    item = {"id": f"item_{number}", "status": "completed"}
    if not call:
        part = {"type": "output_text", "text": text, "annotations": []}
        item |= {"type": "message", "role": "assistant", "content": [part]}
    elif isinstance(call.arguments, str):
        item |= {"type": "custom_tool_call", "input": call.arguments}
    else:
        item |= {"type": "function_call", "arguments": json.dumps(call.arguments)}
    if call:
        item |= {"name": call.name, "call_id": f"call_{number}"}
    usage = {
        "input_tokens": PROMPT_TOKENS,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": PROMPT_TOKENS + output,
    }
    opening = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": model}
    whole = opening | {"status": "completed", "output": [item], "usage": usage}
    return whole, [
        {"type": "response.created", "response": opening | {"output": []}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def _chat(model, call, text, output, number):
    message = {"role": "assistant", "content": None if call else text}
    if call:
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        message["tool_calls"] = [
            {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
        ]
    choice = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
    usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": output}
    usage["total_tokens"] = PROMPT_TOKENS + output
    reply = {"id": f"chat_{number}", "object": "chat.completion", "created": 1, "model": model}
    return reply | {"choices": [choice | {"message": message}], "usage": usage}, [
        reply | {"choices": [choice | {"delta": message}]},
        reply | {"choices": [], "usage": usage},
    ]


def _gemini(model, call, text, output, _):
    part = {"functionCall": {"name": call.name, "args": call.arguments}} if call else {"text": text}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {
        "promptTokenCount": PROMPT_TOKENS,
        "candidatesTokenCount": output - output // 2,
        "thoughtsTokenCount": output // 2,
        "totalTokenCount": PROMPT_TOKENS + output,
    }
    whole = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}
    thought = {"content": {"role": "model", "parts": [{"text": "Hm.", "thought": True}]}}
    so_far = {"promptTokenCount": PROMPT_TOKENS, "totalTokenCount": PROMPT_TOKENS}
    return whole, [{"candidates": [thought], "usageMetadata": so_far}, whole]


_FORMATS = {
    "messages": _messages,
    "responses": _responses,
    "completions": _chat,
    "generateContent": _gemini,
    "streamGenerateContent": _gemini,
}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode("utf-8", "replace")
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(self.command, self.path, headers, text)
        self.server.provider.requests.append(seen)
        reply = self.server.provider.answer(seen)
        is_stream = isinstance(reply, list)
        data = ("".join(map(_event, reply)) if is_stream else json.dumps(reply or {})).encode()
        self.send_response(200 if reply else 426 if "upgrade" in headers else 404)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_POST

    def log_message(self, *_):
        pass


def _event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"
