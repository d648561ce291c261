"""What the real providers reject, as their documentation and public error reports give it.

A model's name selects its maker's rules: `gpt-...`, `deepseek-...`, `gemini-...` or `claude-...`.
"""

import json
import re

from support.provider_formats import is_thinking, signature_after

_NAME = r"[A-Za-z0-9_-]{1,64}"
_PATH = r".*/(v1|v1beta/openai|endpoints/openapi)/(chat/completions|embeddings|moderations)"
_VERTEX_PATH = r"/v1/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/[^/]+:"
_REASONS = r"(openai\.)?gpt-[5-9]"
_OPENAI_FIELDS = {"model", "messages", "tools", "stream", "stream_options", "reasoning_effort"}
_ANTHROPIC_FIELDS = {"model", "messages", "tools", "stream", "system", "max_tokens"}
_OPENAI_FIELDS |= {"temperature", "response_format"}
_ANTHROPIC_FIELDS |= {"temperature", "output_config", "cache_control", "thinking"}
_RESPONSES_FIELDS = {"model", "input", "instructions", "tools", "stream", "store", "include"}
_RESPONSES_FIELDS |= {"max_output_tokens", "reasoning", "temperature", "text"}
_MESSAGE_FIELDS = {"role", "content", "tool_calls", "reasoning_content", "reasoning_details"}


class Rejection(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def need(condition, message, status=400):
    if not condition:
        raise Rejection(message, status)


def check_openai(seen):
    body, model = seen.body, seen.body.get("model", "")
    is_doubled = re.search("/v1(beta/openai)?/v1", seen.path)
    need(re.fullmatch(_PATH, seen.path) and not is_doubled, f"no path {seen.path}", 404)
    need(model, "you must provide a model parameter")
    if model.startswith(("gpt", "text-embedding", "deepseek")):
        need(seen.headers.get("authorization", "").startswith("Bearer "), "no API key", 401)
    if "chat" not in seen.path:
        need(body.get("input"), "input cannot be empty")
        return
    own = {"max_completion_tokens"} if model.startswith("gpt") else {"max_tokens"}
    own |= {"thinking"} if model.startswith("deepseek") else set()
    need(body.keys() <= _OPENAI_FIELDS | own, f"unsupported parameter among {sorted(body)}")
    need(seen.cap is None or (type(seen.cap) is int and seen.cap > 0), "invalid token cap")
    need(model != "gpt-4o-mini" or (seen.cap or 0) <= 16_384, "the token cap is too large")
    need(body.get("stream") or "stream_options" not in body, "stream_options needs stream")
    need(body.get("tools") != [], "tools: empty array")
    if model.startswith(("gpt-5.6", "gpt-6")) and "tools" in body:
        need(body.get("reasoning_effort") == "none", "for tools, set reasoning_effort to 'none'")
    check_sampling(seen, body.get("reasoning_effort"))
    if "gemini" in model:
        need(body.get("reasoning_effort") in (None, "low", "medium", "high"), "invalid effort")
    if stated := body.get("response_format", {}).get("json_schema"):
        need(not model.startswith("deepseek"), "this response_format type is unavailable now")
        check_output(stated["schema"], closed=stated.get("strict"), all_required=True)
    functions = [tool["function"] for tool in body.get("tools", [])]
    check_tools([(each["name"], each["parameters"]) for each in functions])
    need(body.get("messages"), "messages: empty array")
    unanswered = []
    for message in body["messages"]:
        role = message["role"]
        need(role in ("system", "user", "assistant", "tool"), f"invalid role {role}")
        need(message.get("content") is not None or message.get("tool_calls"), "content is null")
        if role == "tool":
            need(message.get("tool_call_id") in unanswered, "a tool message must answer a call")
            unanswered.remove(message["tool_call_id"])
            continue
        need(not unanswered, "tool_calls must be followed by a tool message for each")
        if role == "assistant" and "tools" in body and is_thinking(body):
            need("reasoning_content" in message, "reasoning_content must be passed back")
            need(message["reasoning_content"] or "tool_calls" not in message, "reasoning is lost")
        need(message.get("tool_calls") != [], "tool_calls: empty array")
        for call in message.get("tool_calls", [])[: "gemini" in model]:
            signed = {"google": {"thought_signature": f"signed {call['id']}"}}
            need(
                call.get("extra_content") == signed, "function call is missing a thought_signature"
            )
        need(message.keys() <= _MESSAGE_FIELDS, f"unknown field among {sorted(message)}")
        for call in message.get("tool_calls", []):
            need(call["id"] and call["id"] not in unanswered, "duplicate tool call id")
            need(re.fullmatch(_NAME, call["function"]["name"]), "invalid name in tool_calls")
            need(_is_json_object(call["function"]["arguments"]), "invalid tool call arguments")
            unanswered.append(call["id"])
    need(not unanswered, "tool_calls must be followed by a tool message for each")


def check_responses(seen):
    body = seen.body
    need(re.fullmatch(r"(/openai)?/v1/responses", seen.path), f"no path {seen.path}", 404)
    need(seen.headers.get("authorization", "").startswith("Bearer "), "no API key", 401)
    need(body.keys() <= _RESPONSES_FIELDS, f"unknown parameter among {sorted(body)}")
    need(body.get("store") is False, "this organization stores no responses")
    need(seen.cap is None or seen.cap >= 16, "max_output_tokens is below the minimum of 16")
    check_sampling(seen, body.get("reasoning", {}).get("effort"))
    check_tools([(tool["name"], tool["parameters"]) for tool in body.get("tools", [])])
    for tool in body.get("tools", []):
        check_output(tool["parameters"], closed=tool.get("strict", True), all_required=True)
    if stated := body.get("text", {}).get("format"):
        check_output(stated["schema"], closed=stated.get("strict"), all_required=True)
    unanswered, thought = [], False
    for item, following in zip(body["input"], [*body["input"][1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "reasoning":
            need(item.get("encrypted_content") == f"sealed {item['id']}", "item not found", 404)
            need(isinstance(item.get("summary"), list), "missing required parameter: summary")
            is_followed = following.get("role") == "assistant" or "arguments" in following
            need(is_followed, "reasoning was provided without its required following item")
            thought = True
        elif kind == "function_call":
            need(thought or "thought" not in item["call_id"], "its reasoning item is lost")
            need(_is_json_object(item["arguments"]), "invalid tool call arguments")
            unanswered.append(item["call_id"])
        elif kind == "function_call_output":
            need(item["call_id"] in unanswered, "no tool call found for function call output")
            unanswered.remove(item["call_id"])
            thought = False
        else:
            need(item.keys() <= {"type", "role", "content", "phase"}, "unknown parameter in input")
            for each in item["content"] if isinstance(item["content"], list) else ():
                need(each["type"] in ("input_text", "input_image"), "invalid content type")
    need(not unanswered, "no tool output found for function call")


def check_sampling(seen, effort):
    if re.match(_REASONS, seen.model) and effort != "none":
        need("temperature" not in seen.body, "temperature is not supported with this model")


def check_output(schema, closed, all_required=False):
    for each in _maps_in(schema) if closed else ():
        if each.get("type") == "object":
            need(each.get("additionalProperties") is False, "additionalProperties must be false")
            is_whole = set(each.get("required", ())) == set(each["properties"])
            need(is_whole or not all_required, "required must include every key in properties")
        need(all_required or "minimum" not in each, "minimum is not supported")


def check_anthropic(seen):
    body, headers = dict(seen.body), seen.headers
    if seen.path.endswith("awPredict"):
        method = "streamRawPredict" if body.get("stream") else "rawPredict"
        need(re.fullmatch(_VERTEX_PATH + method, seen.path), f"no path {seen.path}", 404)
        need(body.pop("anthropic_version", None) and "model" not in body, "not Vertex's format")
    if re.search(r"claude-\w+-5", seen.model):
        need("temperature" not in body, "temperature is deprecated for this model")
    config = body.get("output_config", {})
    need(config.get("effort", "low") in ("low", "medium", "high", "xhigh", "max"), "invalid effort")
    if "format" in config:
        need(not seen.model.startswith("anthropic."), "output_config.format: extra input")
        check_output(config["format"]["schema"], closed=True)
    need("authorization" in headers or "x-api-key" in headers, "no API key", 401)
    need("anthropic-version" in headers, "anthropic-version: header is required")
    need(body.keys() <= _ANTHROPIC_FIELDS, f"extra inputs among {sorted(body)}")
    need(type(body.get("max_tokens")) is int, "max_tokens: field required")
    check_tools([(tool["name"], tool["input_schema"]) for tool in body.get("tools", [])])
    for schema in seen.tools.values():
        for name in schema["properties"]:
            need(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name), f"invalid property key {name}")
    need(body.get("messages"), "messages: at least one is required")
    unanswered, ids = [], set()
    for number, message in enumerate(body["messages"]):
        need(message["role"] in ("user", "assistant"), f"unexpected role {message['role']}")
        blocks = message["content"]
        need(blocks, "messages must have non-empty content")
        blocks = blocks if isinstance(blocks, list) else [{"type": "text", "text": blocks}]
        answered = [block.get("tool_use_id") for block in blocks[: len(unanswered)]]
        need(set(answered) == set(unanswered), "tool_result blocks must come first, next turn")
        for block in blocks[len(unanswered) :]:
            need(block["type"] != "tool_result", "unexpected tool_use_id")
            need(block["type"] != "text" or block["text"].strip(), "text must be non-empty")
            need(block["type"] != "image_url", "unknown block type")
            if block["type"] == "thinking":
                signature = signature_after(body, body["messages"][:number])
                need(block["signature"] == signature, "bound to a different conversation")
        uses = [block for block in blocks if block["type"] == "tool_use"]
        for use in uses:
            need(isinstance(use["input"], dict), "tool_use.input must be an object")
            need(re.fullmatch(r"[\w-]+", use["id"]) and use["id"] not in ids, "bad tool_use id")
            ids.add(use["id"])
        unanswered = [use["id"] for use in uses]
    need(not unanswered, "tool_use ids were found without tool_result blocks")


def check_tools(tools):
    from jsonschema import Draft202012Validator, SchemaError

    need(len({name for name, _ in tools}) == len(tools), "tool names must be unique")
    for name, schema in tools:
        need(re.fullmatch(_NAME, name), f"tool name '{name}' does not match {_NAME}")
        need(schema.get("type") == "object", f"schema of '{name}' must have type 'object'")
        need("properties" in schema, f"object schema of '{name}' is missing properties")
        banned = schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "const", "not"}
        need(not banned, f"schema of '{name}' must not have {banned} at the top level")
        try:
            Draft202012Validator.check_schema(schema)
        except SchemaError as flaw:
            raise Rejection(f"invalid schema for '{name}': {flaw.message}") from None
        for part in _maps_in(schema):
            need(part.get("type") != "array" or "items" in part, "array schema missing items")
            need(str(part.get("$ref", "#")).startswith("#"), "remote $ref is not supported")


def _maps_in(data):
    if isinstance(data, dict):
        yield data
    for item in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from _maps_in(item)


def _is_json_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False
