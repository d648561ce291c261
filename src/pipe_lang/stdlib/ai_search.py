"""AI: embeddings and search

OpenAI and Ollama make embeddings, as do Azure, Gemini and OpenRouter with `embed_model` set.
Otherwise the vector is made here from the text's words and letter triples: it finds shared
spelling, not meaning.
"""

from pipe_lang.ai import searches
from pipe_lang.ai.batches import run_batch
from pipe_lang.ai.models import Models
from pipe_lang.ai.vectors import cosine, dot, lexical_vector, numbers_in
from pipe_lang.cancellation import checked
from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.runtime.arguments import Items, LooseInt
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.values import Value, display, type_name

EMBEDDINGS_AT_ONCE = 4


@builtin(Effect.AI, lenient=True)
def embed(models: Models, text: str) -> list[float]:
    """The text's vector."""
    chosen = models.settings.current
    if chosen.embed_model is not None:
        return models.embed(chosen, text)
    models.check_allowed()
    return lexical_vector(text)


@builtin(Effect.AI, lenient=True)
def embed_batch(models: Models, texts: Items) -> list[Value]:
    """A vector for each item, four at once. A failed slot holds an `Err`, as in `ai_parallel`."""
    models.check_allowed()
    chosen, shown = models.settings.current, [display(text) for text in texts]
    if chosen.embed_model is None:
        return [lexical_vector(text) for text in shown]
    return run_batch(
        models.task,
        "embed_batch",
        EMBEDDINGS_AT_ONCE,
        shown,
        lambda text: models.embed(chosen, text),
    )


@builtin(lenient=True)
def dot_product(a: list[Value], b: list[Value]) -> float:
    """The dot product of two vectors, or 0 if their lengths differ. Non-numbers count as 0."""
    return dot(numbers_in(a), numbers_in(b))


@builtin(lenient=True)
def cosine_sim(a: list[Value], b: list[Value]) -> float:
    """The cosine of the angle between two vectors, or 0 if their lengths differ or one is zero."""
    return cosine(numbers_in(a), numbers_in(b))


@builtin(lenient=True)
def nearest(query: list[Value], docs: Items, k: LooseInt) -> list[int]:
    """The indices of the `k` vectors in `docs` that are most like `query`, best first."""
    wanted, scores = numbers_in(query), []
    for index, doc in enumerate(checked(docs)):
        if not isinstance(doc, list):
            raise Fault(f"docs[{index}] must be a list, not {type_name(doc)}")
        score = cosine(wanted, numbers_in(doc))
        scores.append(score if score == score else -2.0)
    return sorted(range(len(docs)), key=scores.__getitem__, reverse=True)[: max(k, 0)]


@builtin(Effect.NET, lenient=True)
def web_search(task: Task, query: str) -> list[Value]:
    """DuckDuckGo's instant answers, as `[{snippet, title, url}]`."""
    return searches.web(task, query)


@builtin(Effect.NET, lenient=True)
def wiki_search(task: Task, query: str) -> list[Value]:
    """Up to ten articles of the English Wikipedia, as `[{snippet, title, url}]`."""
    return searches.wikipedia(task, query)
