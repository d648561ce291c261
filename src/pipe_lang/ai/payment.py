"""The one place where a model request is reserved, paced, logged and settled."""

from pipe_lang.ai.pacing import Pacer
from pipe_lang.ai.prices import Ceiling, Tariff, tariff_for
from pipe_lang.ai.usage import Usage
from pipe_lang.ai.wire import Endpoint, Tokens
from pipe_lang.errors import Refusal, Stop
from pipe_lang.policy.ledger import Reservation, Reserving
from pipe_lang.policy.network_access import ModelCall
from pipe_lang.policy.scope import Chain
from pipe_lang.runtime.context import Context

EVENT = "ai_call"
# A lower cap would buy a few words at the price of a whole prompt.
LEAST_USEFUL_CAP = 16


def describe(endpoint: Endpoint) -> str:
    return f"provider={endpoint.provider.name} model={endpoint.model}"


class Payment:
    """For one request of at most `prompt_tokens`, and `cap` of output. Settle it, always."""

    def __init__(self, context: Context, endpoint: Endpoint, prompt_tokens: int, cap: int) -> None:
        self.started = 0.0
        self.may_be_billed = False
        self._context = context
        self._gate = context.host.gate
        self._endpoint = endpoint
        self._prompt_tokens = prompt_tokens
        self._cap = cap
        self._subject = describe(endpoint)
        self._tariff: Tariff | None = None
        self._reservation: Reservation | None = None
        self._logged = self._answered = False
        self._tokens: Tokens | None = None

    def reserve(self, choices: int = 1) -> int | None:
        """Set the money aside and wait for a turn. Gives the cap that all `choices` share."""
        while True:
            chain = self._gate.chain
            self._gate.check(EVENT, ModelCall(self._subject))
            with self._gate.recording_refusal(EVENT, self._subject):
                ceiling = self._ceiling(chain)
                most = ceiling.with_output(self._cap)
                least = ceiling.with_output(min(self._cap, LEAST_USEFUL_CAP * choices))
                self._reservation = self._gate.ledger.reserve(chain, least, most)
            dollars = self._reservation.dollars
            self._context.service(Pacer).wait_for_turn()
            if self._gate.chain == chain:
                break
            # Another task entered a profile meanwhile, which may have a budget of its own.
            self.settle()
        self._gate.record("ai_reserve", f"{self._subject} reserved={dollars:.6f}")
        self._logged = True
        model = self._endpoint.model
        self._gate.show(EVENT, Reserving(model, dollars if self._tariff else None))
        if not chain.budgeted:
            return None
        if dollars >= most:
            return self._cap
        return max(1, int((dollars - ceiling.prompt) / ceiling.per_output_token))

    def _ceiling(self, chain: Chain) -> Ceiling:
        provider, model = self._endpoint.provider, self._endpoint.model
        self._tariff = tariff_for(provider, model, chain, self._context.host.clock.now())
        if self._tariff:
            return self._tariff.ceiling(self._prompt_tokens)
        if budgeted := chain.budgeted:
            raise Refusal(
                f"no price is known for model '{model}' of {provider.name}, "
                f"and profile '{budgeted[0].name}' has a budget",
                f'add prices: {{"{model}": '
                "{input: USD_PER_MILLION, output: USD_PER_MILLION}} to that profile",
            )
        return Ceiling(0.0, 0.0)

    def sending(self) -> None:
        self.started = self._context.host.clock.monotonic()
        self.may_be_billed = True

    def answered(self, tokens: Tokens | None) -> None:
        self._tokens, self._answered = tokens, True

    def settle(self) -> None:
        """Only the first call counts. A stop cannot come between the charge and its entry."""
        try:
            self._context.host.threads.in_one_step(self._settle)
        except Stop:
            self._settle()
            raise

    def _settle(self) -> None:
        if (reservation := self._reservation) is None:
            return
        dollars = self._charge(reservation)
        self._gate.ledger.settle(reservation, dollars or 0.0)
        self._reservation = None
        endpoint, tokens = self._endpoint, self._tokens
        if self.may_be_billed:
            self._context.service(Usage).add(
                endpoint.provider.name, endpoint.model, tokens, dollars
            )
        if self._logged:
            count = tokens.input + tokens.output if tokens else 0
            detail = f"{self._subject} tokens={count} cost={dollars or 0.0:.6f} cached=false"
            self._gate.record_outcome(EVENT, detail, reservation.chain, **self._facts(dollars))

    def _facts(self, dollars: float | None) -> dict[str, object]:
        """What `pipe audit` adds up, and spans carry."""
        endpoint, now = self._endpoint, self._context.host.clock.monotonic()
        facts: dict[str, object] = {
            "operation": "chat" if self._cap else endpoint.path.rpartition("/")[2],
            "provider": endpoint.provider.name,
            "model": endpoint.model,
            "cost": dollars,
            "seconds": round(now - (self.started or now), 3),
        }
        if self._tokens:
            facts |= {"input_tokens": self._tokens.input, "output_tokens": self._tokens.output}
        return facts if self._answered else facts | {"failed": True}

    def _charge(self, reservation: Reservation) -> float | None:
        """None if the model has no known price."""
        if not self.may_be_billed or self._endpoint.provider.free:
            return 0.0
        if self._tokens and self._tokens.cost is not None:
            return self._tokens.cost
        if self._tariff is None:
            return None
        return self._tariff.cost(self._tokens) if self._tokens else reservation.dollars
