"""The provider `local`: an open instruction model that runs in this process."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pipe_lang.ai.wire import Endpoint, Reply, Request, Wire
from pipe_lang.cancellation import checkpoint
from pipe_lang.core.deadlines import wait_slice
from pipe_lang.drivers.spend.metering import call_in_process
from pipe_lang.errors import Fault, PipeError, Refusal, Stop
from pipe_lang.local_model.files import OpenModel, require_libraries
from pipe_lang.runtime.context import Context
from pipe_lang.values.text import printable

if TYPE_CHECKING:
    from pipe_lang.ai.local_chat import Chat

_CLOSING_SECONDS = 3


class _TimedOut(Fault):
    """Its text is complete as it is."""


class LocalWire(Wire):
    """One model is in memory at a time, and it answers one request at a time."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._files: dict[str, OpenModel] = {}
        self._loaded: tuple[str, Chat] | None = None
        self._busy = threading.RLock()
        self._closed = False

    def choose(self, model: str) -> None:
        # Under a profile a missing model is no error yet: the next line may choose another.
        require_libraries()
        files = self.context.open_model(model)
        if files and self._files.setdefault(model, files) is not files:
            for file in files.values():
                file.close()

    def prepare(self, endpoint: Endpoint) -> None:
        if not (self._loaded and self._loaded[0] == endpoint.model):
            with self._turn(self._timer(None)):
                self._chat_with(endpoint.model)

    def chat(
        self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None
    ) -> Reply:
        if any(message.image for message in request.messages):
            raise Fault("the local model reads no images")
        with self.task.gated(call_in_process)(endpoint.model) as answered:
            reply = self._reply(endpoint, request, on_text)
            answered(reply.tokens)
        return reply._replace(tokens=None)

    def _reply(
        self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None
    ) -> Reply:
        # A batch queues here. The wait counts against a profile's timeout, but not `ai_timeout`.
        profiles_timer = self._timer(self.task.gate.chain.limited(None))
        with self._turn(profiles_timer):
            chat = self._chat_with(endpoint.model)
            own_timer = self._timer(endpoint.seconds)

            def check() -> None:
                profiles_timer()
                own_timer()

            with _failures_worded(f"the model {endpoint.model} failed"):
                return chat.reply(request, on_text, check)

    def close(self) -> None:
        # A thread that is inside PyTorch when Python ends would abort the process.
        self._closed = True
        if self._busy.acquire(timeout=_CLOSING_SECONDS):
            self._loaded = None
            self._busy.release()

    def _chat_with(self, model: str) -> "Chat":
        if self._loaded and self._loaded[0] == model:
            return self._loaded[1]
        if model not in self._files:
            self.choose(model)
        if model not in self._files:
            self.task.gate.refuse(
                "model_download",
                model,
                Refusal(
                    f"download of model '{model}' blocked by profile "
                    f"'{self.task.gate.chain.active_name}'",
                    "choose the model before entering a profile, or fetch it once with "
                    f"""pipe -c 'ai_provider "local" {{model: "{model}"}}'""",
                ),
            )
        self._loaded = None
        with _failures_worded(f"cannot load the model {model}"):
            from pipe_lang.ai.local_chat import Chat
            from pipe_lang.local_model.engine import Engine

            self._loaded = model, Chat(Engine(self._files[model]))
        return self._loaded[1]

    @contextmanager
    def _turn(self, check: Callable[[], None]) -> Iterator[None]:
        while not self._busy.acquire(timeout=wait_slice()):
            check()
        try:
            check()
            yield
        finally:
            self._busy.release()

    def _timer(self, seconds: float | None) -> Callable[[], None]:
        """A check that raises once `seconds` have passed, or the run is over."""
        now = self.task.clock.monotonic
        started = now()

        def check() -> None:
            checkpoint()
            if self._closed:
                raise Stop
            if seconds is not None and now() - started > seconds:
                raise _TimedOut(
                    f"the local model timed out after {seconds:g} s; "
                    "allow more with ai_timeout, or choose a smaller model"
                )

        return check


@contextmanager
def _failures_worded(what: str) -> Iterator[None]:
    """The libraries raise whatever they like at a model that they cannot run."""
    try:
        yield
    except _TimedOut:
        raise
    except Fault as fault:
        raise Fault(f"{what}: {fault.text}") from None
    except PipeError:
        raise
    except Exception as error:
        why = "out of memory" if isinstance(error, MemoryError) else " ".join(str(error).split())
        raise Fault(f"{what}: {printable(why[:300])}") from None
