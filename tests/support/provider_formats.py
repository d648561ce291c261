"""The mock provider's responses, in each wire format."""

import hashlib
import json
from typing import NamedTuple

PIECE_LENGTH = 4


class Used(NamedTuple):
    prompt: int
    output: int
    truncated: bool


def openai(seen, answer, used, number):
    usage = {"prompt_tokens": used.prompt, "total_tokens": used.prompt + used.output}
    if seen.path.endswith("/embeddings"):
        vector = [len(seen.body["input"]), 0.5, -1.0]
        return {"object": "list", "data": [{"index": 0, "embedding": vector}], "usage": usage}
    if seen.path.endswith("/moderations"):
        scores = {"violence": 0.9, "harassment/threatening": 0}
        categories = {name: score > 0.5 for name, score in scores.items()}
        return {"results": [{"flagged": True, "categories": categories, "category_scores": scores}]}
    report = _report(usage | {"completion_tokens": used.output}, answer)
    ending = "length" if used.truncated else "tool_calls" if answer.calls else "stop"
    ending = "content_filter" if answer.filtered else ending
    message = {"role": "assistant", "content": answer.text}
    if answer.reasoning or is_thinking(seen.body):
        message["reasoning_content"] = answer.reasoning or "Let me see."
    made = [
        {"id": f"call_{number}_{index}", "type": "function", "function": _function(*call)}
        for index, call in enumerate(answer.calls)
    ]
    is_gemini = "gemini" in seen.model
    if made and is_gemini:
        made[0]["extra_content"] = {"google": {"thought_signature": f"signed {made[0]['id']}"}}
    if not seen.body.get("stream"):
        message |= {"tool_calls": made} if made else {}
        choice = {"index": 0, "message": message, "finish_reason": ending}
        return {"object": "chat.completion", "model": seen.model, "choices": [choice], **report}
    deltas = [{"content": piece} for piece in _pieces(answer.text)]
    deltas += [{"reasoning_content": piece} for piece in _pieces(message.get("reasoning_content"))]
    for index, call in enumerate(made):
        # Gemini gives each call whole, and with no index.
        arguments = [] if is_gemini else _pieces(call["function"]["arguments"])
        if not is_gemini:
            call = call | {"index": index, "function": call["function"] | {"arguments": ""}}
        rest = [{"index": index, "function": {"arguments": piece}} for piece in arguments]
        deltas += [{"tool_calls": [each]} for each in (call, *rest)]
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"delta": {}, "finish_reason": ending}]})
    if report and seen.body.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], **report})
    return [f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"]]


def responses(seen, answer, used, number):
    output = []
    if answer.reasoning:
        summary = [{"type": "summary_text", "text": answer.reasoning}]
        output.append({"type": "reasoning", "id": f"rs_{number}", "summary": summary})
        if "reasoning.encrypted_content" in seen.body.get("include", ()):
            output[0]["encrypted_content"] = f"sealed rs_{number}"
    if answer.text:
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        output.append({"type": "message", "role": "assistant", "content": content})
    for index, call in enumerate(answer.calls):
        call_id = f"call_{number}_{index}{'_thought' if answer.reasoning else ''}"
        output.append({"type": "function_call", "id": "fc", "call_id": call_id, **_function(*call)})
    why = "content_filter" if answer.filtered else used.truncated and "max_output_tokens"
    response = {
        "status": "incomplete" if why else "completed",
        "incomplete_details": {"reason": why} if why else None,
        "error": None,
        "output": output,
        **_report({"input_tokens": used.prompt, "output_tokens": used.output}, answer),
    }
    if not seen.body.get("stream"):
        return response
    return _events(
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        *({"type": "response.output_text.delta", "delta": each} for each in _pieces(answer.text)),
        {"type": f"response.{response['status']}", "response": response},
    )


def is_thinking(body):
    return body["model"].startswith("deepseek") and body.get("thinking") != {"type": "disabled"}


def anthropic(seen, answer, used, number):
    usage = {"input_tokens": used.prompt, "output_tokens": used.output}
    ending = "max_tokens" if used.truncated else "tool_use" if answer.calls else "end_turn"
    ending = "refusal" if answer.filtered else ending
    is_stream = seen.body.get("stream")
    texts = [answer.text] if is_stream and answer.text else _pieces(answer.text)
    content = [{"type": "text", "text": text} for text in texts]
    if answer.reasoning:
        signature = signature_after(seen.body, seen.body["messages"])
        thought = {"type": "thinking", "thinking": answer.reasoning, "signature": signature}
        content.insert(0, thought)
    for index, (name, given) in enumerate(answer.calls):
        call_id = f"toolu_{number}_{index}"
        content.append({"type": "tool_use", "id": call_id, "name": name, "input": given})
    message = {"type": "message", "role": "assistant", "content": content, "stop_reason": ending}
    if not is_stream:
        return message | _report(usage, answer)
    opening = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    closing = _report({"output_tokens": used.output}, answer)
    return _events(
        {"type": "message_start", "message": message | opening},
        {"type": "ping"},
        *(event for each in enumerate(content) for event in _block_events(*each)),
        {"type": "message_delta", "delta": {"stop_reason": ending}, **closing},
        {"type": "message_stop"},
    )


def signature_after(body, messages):
    """Claude's thinking is bound to all that came before it."""
    prefix = json.dumps([body.get("system"), body.get("tools"), messages], sort_keys=True)
    return hashlib.sha256(prefix.encode()).hexdigest()


def _block_events(index, block):
    kind = block["type"]
    if kind == "tool_use":
        pieces, empty = _pieces(json.dumps(block["input"])), {"input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    else:
        empty = dict.fromkeys(block.keys() - {"type"}, "")
        deltas = [{"type": f"{kind}_delta", kind: piece} for piece in _pieces(block[kind])]
    if kind == "thinking":
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    yield {"type": "content_block_start", "index": index, "content_block": block | empty}
    yield from ({"type": "content_block_delta", "index": index, "delta": each} for each in deltas)
    yield {"type": "content_block_stop", "index": index}


def _events(*events):
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]


def _function(name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"name": name, "arguments": text}


def _pieces(text):
    return [text[at : at + PIECE_LENGTH] for at in range(0, len(text or ""), PIECE_LENGTH)]


def _report(usage, answer):
    if answer.usage is False:
        return {}
    return {"usage": usage if answer.usage is True else usage | answer.usage}
