"""Sending one of the program's model requests: each attempt is paid for by itself."""

from collections.abc import Callable
from dataclasses import replace
from typing import Generic, NamedTuple, Protocol, TypeVar

from pipe_lang.ai.payment import Payment
from pipe_lang.ai.wire import Endpoint, ProviderFailure, Tokens
from pipe_lang.errors import PipeError, Refusal
from pipe_lang.runtime.context import Context

MAX_ATTEMPTS = 4
FIRST_BACKOFF_SECONDS = 0.5


class _Billed(Protocol):
    @property
    def tokens(self) -> Tokens | None: ...


T = TypeVar("T", bound=_Billed)


class Order(NamedTuple, Generic[T]):
    """A request to pay for."""

    endpoint: Endpoint
    # At most.
    prompt_tokens: int
    # The output to reserve for: 0 if the request has none.
    cap: int
    # Gets the cap that a budget imposes, or None if no budget is in force.
    send: Callable[[Endpoint, int | None], T]


def place(context: Context, order: Order[T]) -> T:
    """Send it, again after 429 and 5xx while there is time. Waiting for money takes none."""
    host = context.host
    seconds = host.gate.chain.limited(order.endpoint.seconds)
    number = 0
    while True:
        number += 1
        endpoint = replace(order.endpoint, seconds=seconds)
        payment = Payment(context, endpoint, order.prompt_tokens, order.cap)
        try:
            return _attempt(context, order._replace(endpoint=endpoint), payment)
        except ProviderFailure as failure:
            wait = failure.retry_after
            if wait is None:
                wait = FIRST_BACKOFF_SECONDS * 2 ** (number - 1) * host.clock.random.uniform(0.6, 1)
            if seconds is not None:
                seconds -= host.clock.monotonic() - payment.started + wait
            out_of_time = seconds is not None and seconds <= 0
            if not failure.retry or number == MAX_ATTEMPTS or out_of_time:
                raise
        host.threads.sleep(wait)


def _attempt(context: Context, order: Order[T], payment: Payment) -> T:
    try:
        try:
            return _send(context, order, payment)
        finally:
            payment.settle()
    finally:
        # No second Stop comes while the first unwinds, so one of the two runs to its end.
        payment.settle()


def _send(context: Context, order: Order[T], payment: Payment) -> T:
    cap = payment.reserve()
    payment.sending()
    try:
        answer = order.send(order.endpoint, cap)
    except PipeError as error:
        unbilled = isinstance(error, ProviderFailure) and not error.billed
        payment.may_be_billed = not unbilled and not isinstance(error, Refusal)
        error.text = context.host.masker.masked(error.text)
        raise
    payment.answered(answer.tokens)
    return answer
