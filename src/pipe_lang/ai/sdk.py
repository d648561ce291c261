"""What the wires over HTTP share: one SDK client for all calls, sending through the gate."""

import json
import math
import re
import threading
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2

from pipe_lang.ai.wire import Endpoint, ProviderFailure, Reply, Request, Wire
from pipe_lang.drivers.net.http.transport import GatedTransport
from pipe_lang.errors import Fault, PipeError
from pipe_lang.handles import Task
from pipe_lang.runtime.context import Context
from pipe_lang.values.fields import json_object

MAX_ERROR_CHARACTERS = 2000
_LEAST_CAP_TO_REASON = 1024
# The SDKs insist on a key and a URL. The real URL is put in below, and the key by the gate.
PLACEHOLDERS: Mapping[str, Any] = {"api_key": "unset", "base_url": "http://unset.invalid"}
# These refuse a temperature: Claude since 4.7, and OpenAI's models while they reason.
_FIXED_TEMPERATURE = r"claude-[a-z]+-(4-[7-9]|[5-9])|\bo\d|gpt-[5-9](?!.*chat)"
_NO_SUCH_MODEL = (
    r"(?is)(?=.*model).*(not.found|not exist|deprecated|retired|decommissioned|no longer)"
    r"|.*(DeploymentNotFound|ModelError|free tier can only)"
)
# What every provider that enforces a schema understands, besides `properties` and `items`.
_PLAIN_KEYWORDS = {"type", "description", "title", "enum", "required", "additionalProperties"}
_PLAIN_KEYWORDS |= {"minimum", "maximum", "minItems", "maxItems"}


class _Relay(httpx2.BaseTransport):
    """Sends the SDK's request to the calling thread's endpoint, with our headers in place of its
    own: the SDKs take some from the process's environment, and those must reach no provider."""

    def __init__(
        self, task: Task, headers: Mapping[str, str], path: Callable[[Endpoint, httpx2.URL], str]
    ) -> None:
        self._path = path
        self.calling = threading.local()
        self._task = task
        self._headers = {
            "Accept": "application/json",
            "Accept-Encoding": "identity",
            "Content-Type": "application/json",
            "User-Agent": "pipe-lang",
            **headers,
        }

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        endpoint: Endpoint = self.calling.endpoint
        origin = endpoint.origin
        transport = self._task.gated(GatedTransport)(
            "ai_request", seconds=endpoint.seconds, origin=origin
        )
        url = origin.url + self._path(endpoint, request.url)
        return transport.handle_request(
            httpx2.Request("POST", url, headers=self._headers, content=request.read())
        )


class WholeReply(dict[str, Any]):
    """The one event of a stream from a server that ignores `stream` and answers as usual."""


class SdkWire(Wire):
    """Replies are taken as plain JSON: compatible servers differ too much for the SDKs' types."""

    def __init__(self, context: Context, headers: Mapping[str, str]) -> None:
        super().__init__(context)
        self._relay = _Relay(self.task, headers, self.real_path)
        client = httpx2.Client(transport=self._relay, trust_env=False, timeout=None)
        self._client = self.new_client(http_client=client, max_retries=0, timeout=None)
        self._warned_of_temperature = False

    @abstractmethod
    def new_client(self, **options: Any) -> Any: ...

    def sdk_path(self, endpoint: Endpoint) -> str:
        """The path by which the SDK knows the operation."""
        return endpoint.path

    def real_path(self, endpoint: Endpoint, asked: httpx2.URL) -> str:
        """What follows the origin's URL, given the URL that the SDK made."""
        return endpoint.path

    def temperature(
        self, endpoint: Endpoint, request: Request, effort: str | None = None
    ) -> float | None:
        """The one to send."""
        is_fixed = effort != "none" and re.search(_FIXED_TEMPERATURE, endpoint.model)
        if request.temperature is None or not is_fixed:
            return request.temperature
        if not self._warned_of_temperature:
            self._warned_of_temperature = True
            model = self.excerpt(endpoint.model)
            self.task.console.write_error(f"warning: {model} takes no temperature; none is sent\n")
        return None

    def post(self, endpoint: Endpoint, body: Mapping[str, Any]) -> dict[str, Any]:
        with self._calling(endpoint):
            answer = self._client.post(self.sdk_path(endpoint), body=body, cast_to=httpx2.Response)
            data = json_object(answer.content)
        if data is None:
            raise Fault(
                f"the provider's response is not a JSON object: {self.excerpt(answer.text)}"
            )
        return data

    def events(
        self, endpoint: Endpoint, body: Mapping[str, Any], stream_class: type
    ) -> Generator[dict[str, Any], None, None]:
        """Close the result, or a stream that is left early stays open."""
        with self.stream(endpoint, body, stream_class, object) as stream:
            if (data := whole_reply(stream.response)) is not None:
                yield WholeReply(data)
            else:
                yield from (event for event in stream if isinstance(event, dict))

    @contextmanager
    def stream(
        self, endpoint: Endpoint, body: Mapping[str, Any], stream_class: type, event_type: object
    ) -> Iterator[Any]:
        options = {"cast_to": event_type, "stream": True, "stream_cls": stream_class}
        with (
            self._calling(endpoint),
            closing(self._client.post(self.sdk_path(endpoint), body=body, **options)) as stream,
        ):
            yield stream

    def excerpt(self, text: str) -> str:
        """A provider's words, fit for an error. Masked first, or a cut could leave half a key."""
        text = " ".join(self.task.masker.masked(text).split())
        shown = "".join(c if c.isprintable() else "\ufffd" for c in text[:MAX_ERROR_CHARACTERS])
        return shown + ("..." if len(text) > MAX_ERROR_CHARACTERS else "")

    @contextmanager
    def _calling(self, endpoint: Endpoint) -> Iterator[None]:
        self._relay.calling.endpoint = endpoint
        try:
            yield
        except Exception as error:
            raise self._failure(endpoint, error) from None

    def _failure(self, endpoint: Endpoint, error: Exception) -> PipeError:
        """The SDKs wrap what the transport raises, a refusal included."""
        url = endpoint.origin.url
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, PipeError | httpx2.HTTPError):
            cause = cause.__cause__
        if isinstance(cause, PipeError):
            return cause
        response = getattr(error, "response", None)
        if isinstance(response, httpx2.Response) and not response.is_success:
            return self._status_failure(response)
        if isinstance(cause, httpx2.TimeoutException):
            return Fault(f"no complete answer from {url} within the timeout; see ai_timeout")
        if cause is not None:
            return Fault(f"request to {url} failed: {cause or 'the connection was lost'}")
        if body := getattr(error, "body", None):
            return Fault(f"API error in the stream: {self.excerpt(json.dumps(body))}")
        return Fault(f"the response from {url} is not in the provider's format")

    def _status_failure(self, response: httpx2.Response) -> ProviderFailure:
        status = response.status_code
        try:
            body = response.text
        except httpx2.StreamError:
            body = ""
        cure = ""
        if "not support embeddings" in body:
            cure = "; name an embedding model, as in ai_provider NAME {embed_model: MODEL}"
        elif 400 <= status < 429 and re.match(_NO_SUCH_MODEL, body[:MAX_ERROR_CHARACTERS]):
            cure = "; if the model is retired or not yours to use, choose another with ai_model"
        return ProviderFailure(
            f"API error {status}: {self.excerpt(body)}{cure}",
            # An account that is out of credit gets 429 too, and waiting does not cure that.
            retry=(status == 429 and "insufficient_quota" not in body) or status >= 500,
            retry_after=self._retry_after(response.headers),
            waited=response.extensions["pipe_waited"],
        )

    def _retry_after(self, headers: httpx2.Headers) -> float | None:
        text = headers.get("retry-after", "")
        try:
            seconds = float(text)
        except ValueError:
            try:
                seconds = parsedate_to_datetime(text).timestamp() - self.task.clock.now()
            except (ValueError, OverflowError):
                return None
        return max(seconds, 0.0) if math.isfinite(seconds) else None


def whole_reply(response: httpx2.Response) -> dict[str, Any] | None:
    """What a server that ignores `stream` has answered."""
    is_json = "json" in response.headers.get("content-type", "json")
    return json_object(response.read()) if is_json else None


def closed_schema(schema: Any, *, all_required: bool = False) -> dict[str, Any] | None:
    """An object's schema as providers enforce it, with no properties but those that it lists.

    None if a provider might refuse it, or the closing would rule out an answer that is wanted.
    """

    def closed(each: Any) -> dict[str, Any]:
        if not isinstance(each, dict) or "type" not in each:
            raise ValueError
        result, kinds = dict(each), each["type"]
        if "array" in kinds:
            result["items"] = closed(each.get("items"))
        if "object" in kinds:
            names, required = each.get("properties", {}), set(each.get("required", ()))
            lacks = required != set(names) if all_required else not required <= set(names)
            if not names or lacks or each.get("additionalProperties", False) is not False:
                raise ValueError
            result["properties"] = {name: closed(value) for name, value in names.items()}
            result["additionalProperties"] = False
        if each.keys() - _PLAIN_KEYWORDS - {"properties", "items"}:
            raise ValueError
        return result

    try:
        return closed(schema) if schema.get("type") == "object" else None
    except ValueError:
        return None


def is_brief(request: Request) -> bool:
    """Whether reasoning would use up the cap before the answer began."""
    return (request.max_tokens or _LEAST_CAP_TO_REASON) < _LEAST_CAP_TO_REASON


def as_one_piece(reply: Reply, on_text: Callable[[str], None]) -> Reply:
    if reply.text:
        on_text(reply.text)
    return reply


def cut_short() -> Fault:
    return Fault("the provider's stream ended before the reply was complete")
