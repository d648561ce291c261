"""The request that a handler is serving, as the handler's thread sees it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from pipe_lang.core.policy.tool_access import Offer
from pipe_lang.errors import PipeError
from pipe_lang.mcp.wire import CAPABILITY_FOR, ELICIT, Json, as_map


class ServedCall(ABC):
    wants_progress: bool
    # What is remembered of the client. Calls on one connection share the same map.
    client: Json
    is_stateless: bool

    @property
    @abstractmethod
    def client_capabilities(self) -> Json: ...

    @abstractmethod
    def progress(self, done: float, total: float | None, message: str | None) -> None: ...

    @abstractmethod
    def log(self, level: str, data: Any, logger: str | None = None) -> None: ...

    @abstractmethod
    def ask(self, requests: Mapping[str, Json], *, by_name: bool = False) -> dict[str, Json]:
        """Put `{method, params}` requests to the client, and wait for all of its answers.

        `by_name`: answers that the client sent unasked, under these names, will do.
        """

    def lacks(self, request: Json) -> Json | None:
        """The capabilities that the client would need for this request and has not declared."""
        name = CAPABILITY_FOR[request["method"]]
        declared = self.client_capabilities.get(name)
        if request["method"] != ELICIT:
            return {name: {}} if declared is None else None
        mode = str(as_map(request.get("params")).get("mode", "form"))
        modes = () if declared is None else declared or ("form",)
        return None if mode in modes else {name: {mode: {}}}

    def approves(self, question: str, offer: Offer | None = None) -> bool:
        box = {"type": "boolean", "title": offer and offer.text, "default": False}
        schema = {"type": "object", "properties": {"remember": box} if offer else {}}
        request = {"method": ELICIT, "params": {"message": question, "requestedSchema": schema}}
        try:
            answer = self.ask({"approval": request})["approval"]
        except PipeError:
            return False
        if offer:
            offer.is_taken = as_map(answer.get("content")).get("remember") is True
        return answer.get("action") == "accept"


# Set on a handler's thread, and carried into the tools that it calls.
SERVED_CALL: ContextVar[ServedCall | None] = ContextVar("served_call", default=None)
