"""DuckDuckGo's instant answers and Wikipedia's search, as rows of one shape."""

import re
from collections.abc import Mapping
from urllib.parse import urlencode

from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.values import Value, decode, display, encode
from pipe_lang.values.fields import part
from pipe_lang.values.json import parse_json

SECONDS = 10
MAX_SNIPPET_LENGTH = 300
MAX_TITLE_LENGTH = 80
_DUCKDUCKGO = "https://api.duckduckgo.com/"
_WIKIPEDIA = "https://en.wikipedia.org/"


def web(task: Task, query: str) -> list[Value]:
    options = {"q": query, "format": "json", "no_html": "1", "skip_disambig": "1"}
    data = _fetch(task, "web_search", _DUCKDUCKGO, options)
    rows = []
    if abstract := part(data, "AbstractText", str):
        rows.append(_row(abstract, part(data, "Heading", str), part(data, "AbstractURL", str)))
    for key in ("Answer", "Definition"):
        if text := part(data, key, str):
            rows.append(_row(text, key, ""))
    for item in part(data, "RelatedTopics", list) + part(data, "Results", list):
        if text := part(item, "Text", str):
            rows.append(_row(text, _title(text), part(item, "FirstURL", str)))
    return rows or _nothing_found(query)


def wikipedia(task: Task, query: str) -> list[Value]:
    from html import unescape

    options = {"action": "query", "list": "search", "srsearch": query}
    options |= {"format": "json", "srlimit": "10"}
    data = _fetch(task, "wiki_search", f"{_WIKIPEDIA}w/api.php", options)
    if problem := part(data.get("error"), "info", str):
        raise Fault(problem)
    rows = [
        _row(
            unescape(re.sub(r"<[^<>]*>", "", part(hit, "snippet", str))),
            part(hit, "title", str),
            f"{_WIKIPEDIA}?curid={display(hit.get('pageid'))}",
        )
        for hit in part(data.get("query"), "search", list)
        if isinstance(hit, dict)
    ]
    return rows or _nothing_found(query)


def _fetch(task: Task, event: str, url: str, options: Mapping[str, str]) -> dict[str, Value]:
    query = urlencode({name: encode(value) for name, value in options.items()})
    reply = task.http.request(event, "GET", f"{url}?{query}", seconds=SECONDS)
    body = decode(reply.body)
    if reply.status >= 400:
        raise Fault(f"API error {reply.status}: {_cut(body)}")
    try:
        if isinstance(data := parse_json(body), dict):
            return data
    except Fault:
        pass
    raise Fault(f"invalid JSON response: {_cut(body)}")


def _title(text: str) -> str:
    head, dash, _ = text.partition(" — ")
    if dash and 0 < len(head) < MAX_TITLE_LENGTH:
        return head
    return f"{text[: MAX_TITLE_LENGTH - 3]}..." if len(text) > MAX_TITLE_LENGTH else text


def _cut(text: str) -> str:
    return f"{text[:MAX_SNIPPET_LENGTH]}..." if len(text) > MAX_SNIPPET_LENGTH else text


def _row(snippet: str, title: str, url: str) -> Value:
    return {"snippet": _cut(snippet), "title": title, "url": url}


def _nothing_found(query: str) -> list[Value]:
    return [_row(f"Nothing was found for: {query}", "No results", "")]
