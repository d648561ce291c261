"""AI: batches

Results keep the order of the items. The slot of a call that failed holds an `Err` with a text like
`ai_parallel[3]: ...`, and the other answers are kept. A long batch shows progress on a terminal.
"""

from pipe_lang.ai.batches import run_batch
from pipe_lang.ai.chat import ask_text
from pipe_lang.ai.models import Models
from pipe_lang.runtime.arguments import Items, LooseInt
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.values import Value, display


@builtin(Effect.AI, lenient=True)
def ai_parallel(models: Models, n: LooseInt, system: str, items: Items) -> list[Value]:
    """One chat for each item, `n` at once. With 0 or less, like `ai_batch`."""
    return _chats(models, "ai_parallel", n, system, items)


@builtin(Effect.AI, lenient=True)
def ai_batch(models: Models, system: str, items: Items) -> list[Value]:
    """One chat for each item, twice as many at once as there are processors."""
    return _chats(models, "ai_batch", 0, system, items)


def _chats(models: Models, name: str, at_once: int, system: str, items: list[Value]) -> list[Value]:
    models.check_allowed()
    if at_once <= 0:
        at_once = 2 * models.task.environment.processors
    texts = [display(item) for item in items]
    return run_batch(models.task, name, at_once, texts, lambda text: ask_text(models, system, text))
