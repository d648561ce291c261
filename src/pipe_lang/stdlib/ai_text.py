"""AI: text

Each of these asks the selected model, which needs the `ai` right and is charged to the budget.
"""

from pipe_lang.ai.chat import ask_json, ask_text
from pipe_lang.ai.images import image_url
from pipe_lang.ai.judging import moderation, ranking
from pipe_lang.ai.models import Models
from pipe_lang.ai.redaction import redacted
from pipe_lang.ai.wire import Message, Request
from pipe_lang.errors import Fault
from pipe_lang.runtime.arguments import Items, LooseInt
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.values import Value, display, settled, type_name
from pipe_lang.values.json import to_json


@builtin(Effect.AI, lenient=True)
def ai_chat(models: Models, system: str, user: str, max_tokens: LooseInt | None = None) -> str:
    """The model's reply to `user`, with `system` as its instructions."""
    return ask_text(models, system, user, max_tokens)


@builtin(Effect.AI, lenient=True)
def ai_chat_json(
    models: Models, system: str, user: str, max_tokens: LooseInt | None = None
) -> Value:
    """Like `ai_chat`, but asks for JSON and parses it."""
    return ask_json(models, system, user, max_tokens)


@builtin(Effect.AI, lenient=True)
def ai_stream(models: Models, system: str, user: str) -> str:
    """Like `ai_chat`, but also prints the reply as it comes, and then a line break."""
    console = models.task.console
    printed = False

    def show(piece: str) -> None:
        nonlocal printed
        printed = True
        console.write(piece)

    try:
        text = models.chat(Request(system, (Message("user", user),)), show).text
        printed = True
    finally:
        if printed:
            console.write("\n")
    return text


@builtin(Effect.AI, lenient=True)
def ask(models: Models, question: str) -> str:
    """A brief answer."""
    return ask_text(models, "Answer briefly and accurately.", question)


@builtin(Effect.AI, lenient=True)
def generate(models: Models, prompt: str) -> str:
    """The model's reply, with no instructions of ours."""
    return ask_text(models, "", prompt)


@builtin(Effect.AI, lenient=True)
def generate_json(models: Models, instruction: str, schema: Value) -> Value:
    """Parsed JSON. `schema`, a text or a map, describes it to the model and is not enforced."""
    return ask_json(
        models, f"Make the data asked for, in this shape: {_shape(schema)}", instruction
    )


@builtin(Effect.AI, lenient=True)
def extract(models: Models, text: str, schema: Value) -> Value:
    """Facts from the text as parsed JSON, with `schema` as for `generate_json`."""
    return ask_json(models, f"Extract data from the text, in this shape: {_shape(schema)}", text)


@builtin(Effect.AI, lenient=True)
def summarize(models: Models, text: str) -> str:
    """A summary in two or three sentences."""
    return ask_text(models, "Summarize the text in two or three sentences.", text)


@builtin(Effect.AI, lenient=True)
def translate(models: Models, text: str, language: str) -> str:
    """The text in another language."""
    return ask_text(models, f"Translate the text into {language}. Give only the translation.", text)


@builtin(Effect.AI, lenient=True)
def classify(models: Models, text: str, categories: Value) -> str:
    """The model's pick among categories, given as a string or a list. It is not checked."""
    if isinstance(categories, list):
        categories = ", ".join(map(display, categories))
    if not isinstance(categories, str):
        raise Fault(f"categories must be a string or a list, not {type_name(categories)}")
    system = f"Classify the text as one of: {categories}. Give only the category."
    return ask_text(models, system, text).strip()


@builtin(Effect.AI, lenient=True)
def redact(models: Models, text: str, options: dict[str, Value] | None = None) -> str:
    """The text with personal data swapped for tags like `[NAME]`. `{offline: true}` uses patterns
    only, sends nothing and needs no right."""
    # A misspelt option must not send the text that it was meant to keep here.
    for key in options or ():
        if key != "offline":
            raise Fault(f"unknown option '{key}'; the only one is offline")
    offline = settled((options or {}).get("offline", False))
    if not isinstance(offline, bool):
        raise Fault(f"offline must be a boolean, not {type_name(offline)}")
    if offline:
        return redacted(text)
    system = (
        "Repeat the text exactly, but replace personal data with tags such as [NAME], [EMAIL], "
        "[PHONE], [ADDRESS], [SSN], [CARD] and [IP]. Give only the text."
    )
    return ask_text(models, system, text)


@builtin(Effect.AI, lenient=True)
def rerank(models: Models, query: str, candidates: Items, top_k: LooseInt | None = None) -> Value:
    """The candidates as `[{score, text}]`, scored from 0 to 10, best first."""
    texts = [each for each in candidates if isinstance(each, str)]
    if len(texts) != len(candidates):
        raise Fault("every candidate must be a string")
    ranked = ranking(models, query, texts) if texts else []
    return ranked[:top_k] if top_k and top_k > 0 else ranked


@builtin(Effect.AI, lenient=True)
def moderate(models: Models, text: str) -> Value:
    """Check a text for harmful content, and give `{categories, flagged, scores}`."""
    verdict = moderation(models, text)
    return {
        "categories": dict(sorted(verdict.categories.items())),
        "flagged": verdict.flagged,
        "scores": dict(sorted(verdict.scores.items())),
    }


@builtin(Effect.AI, lenient=True)
def ai_vision(models: Models, image: Value, prompt: str, max_tokens: LooseInt | None = None) -> str:
    """Ask about a JPEG, PNG, GIF or WebP image: a path, bytes, or a URL (passed on as it is)."""
    models.check_allowed()
    message = Message("user", prompt, image=image_url(models.task, image))
    cap = max_tokens if max_tokens and max_tokens > 0 else None
    return models.chat(Request("", (message,), max_tokens=cap)).text


def _shape(schema: Value) -> str:
    if isinstance(schema, dict | list):
        return to_json(schema)
    if not isinstance(schema, str):
        raise Fault(f"schema must be a string or a map, not {type_name(schema)}")
    return schema
