"""The one place where a model request is reserved, paced, logged and settled."""

import math
import threading

from pipe_lang.core.policy.ledger import Reservation, Reserving
from pipe_lang.core.policy.network_access import ModelCall
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.quotas.quotas import POLL_SECONDS, Lease, Quotas
from pipe_lang.core.state import Core
from pipe_lang.drivers.spend.formats import ModelRequest
from pipe_lang.drivers.spend.prices import Ceiling, Tariff, context_size, tariff_for
from pipe_lang.drivers.spend.providers import EVENT, describe
from pipe_lang.drivers.spend.usage import Tokens, Usage, tallies_among
from pipe_lang.errors import Refusal


class Pacer:
    """Spaces the starts of model requests evenly."""

    def __init__(self, core: Core) -> None:
        # 0 or less is no limit.
        self.per_second = 0.0
        self._core = core
        self._last_start = -math.inf
        self._lock = threading.Lock()

    def wait_for_turn(self) -> None:
        if not (per_second := self.per_second) > 0:
            return
        with self._lock:
            now = self._core.clock.monotonic()
            start = self._last_start = max(now, self._last_start + 1 / per_second)
        self._core.threads.sleep(start - now)


class Payment:
    """For one attempt at one request. Settle it, always."""

    def __init__(self, core: Core, request: ModelRequest) -> None:
        self.request = request
        # The output that all choices share, if a budget imposes a cap.
        self.cap: int | None = None
        self.may_be_billed = False
        self._core = core
        self._gate = core.gate
        self._usage = core.part(Usage)
        self._marks = core.threads.state.job.marks
        self._subject = describe(request.provider, request.model)
        self._tariff: Tariff | None = None
        self._reservation: Reservation | None = None
        self._lease: Lease | None = None
        self._started = 0.0
        self._answered = False
        self._tokens: Tokens | None = None

    @property
    def is_open(self) -> bool:
        return self._reservation is not None

    def reserve(self) -> None:
        """Set the money aside and wait for a turn. From then on the request may be billed."""
        request, wanted = self.request, self.request.most_output_tokens
        while True:
            chain = self._gate.chain
            self._gate.check(EVENT, ModelCall(self._subject))
            self._gate.tell_journal("paying")
            with self._gate.recording_refusal(EVENT, self._subject):
                ceiling, why = self._ceiling(chain)
                most = ceiling.with_output(wanted)
                least = ceiling.with_output(request.least_output_tokens)
                dollars = self._set_aside(chain, least, most, why)
            self._core.part(Pacer).wait_for_turn()
            if self._gate.chain == chain:
                break
            # Another task entered a profile meanwhile, which may have a budget of its own.
            self.settle()
        self._gate.record("ai_reserve", f"{self._subject} reserved={dollars:.6f}")
        self._tell_journal("reserved", chain, dollars)
        self._started = self._core.clock.monotonic()
        self._gate.show(EVENT, Reserving(request.model, dollars if self._tariff else None))
        if chain.budgeted and not request.provider.free:
            self.cap = wanted
            if dollars < most:
                self.cap = max(1, int((dollars - ceiling.prompt) / ceiling.per_output_token))
        self.may_be_billed = True

    def _set_aside(self, chain: Chain, least: float, most: float, why: str) -> float:
        """In the run's budgets, and then in the quotas. Gives the amount that all have room for."""
        ledger = self._gate.ledger
        needs_lease = not self.request.provider.free and any(each.budget for each in chain.quotas)
        while True:
            held = self._reservation = ledger.reserve(chain, least, most, why)
            if not needs_lease:
                return held.dollars
            self._lease = self._core.part(Quotas).reserve(chain, least, held.dollars, why)
            if self._lease:
                self._reservation = ledger.reduce(held, self._lease.dollars)
                return self._reservation.dollars
            # Others' leases tie the quota up. Meanwhile the run's budgets are free for other work.
            self.settle()
            self._core.threads.sleep(POLL_SECONDS)
            self._gate.check(EVENT)

    def _ceiling(self, chain: Chain) -> tuple[Ceiling, str]:
        """Also why it is higher than the request's size suggests, if it is."""
        request, budgeted = self.request, chain.budgeted
        provider, model, now = request.provider, request.model, self._core.clock.now()
        self._tariff = tariff_for(provider, model, chain, now, request.cache_lifetime)
        if not self._tariff and budgeted:
            raise Refusal(
                f"no price is known for model '{model}' of {provider.name}, "
                f"and profile '{budgeted[0].name}' has a budget",
                f'add prices: {{"{model}": '
                "{input: USD_PER_MILLION, output: USD_PER_MILLION}} to that profile",
            )
        if not self._tariff:
            return Ceiling(0.0, 0.0), ""
        ceiling = self._tariff.ceiling(request.most_prompt_tokens)
        field = request.unbounded_by or request.fills_context_by
        if not field or provider.free:
            return ceiling, ""
        if not request.unbounded_by and (size := context_size(provider, model)):
            whole = self._tariff.ceiling(max(size, request.most_prompt_tokens))
            return whole, f", since '{field}' may fill the model's whole context"
        if budgeted:
            what = f"a request with '{field}' to {provider.name}"
            cure = (
                "choose another model" if field == model else f"have the client leave '{field}' out"
            )
            raise no_known_bound(what, chain, cure)
        return ceiling, ""

    def answered(self, tokens: Tokens | None, *, cut_off: bool = False) -> None:
        self._tokens, self._answered = tokens, True
        request, cap = self.request, self.cap
        if cut_off and cap and cap != request.stated_cap * request.choices:
            self._usage.warn_of_cut(cap, money_is_short=cap < request.most_output_tokens)
            for tally in tallies_among(self._marks):
                tally.ran_short |= cap < request.most_output_tokens

    def settle(self) -> None:
        """Only the first call counts. The run's end waits for the charge and its entry."""
        self._core.threads.in_one_step(self._settle)

    def _settle(self) -> None:
        if (reservation := self._reservation) is None:
            return
        dollars = self._charge(reservation)
        self._gate.ledger.settle(reservation, dollars or 0.0)
        lease, self._lease, self._reservation = self._lease, None, None
        try:
            self._report(reservation, dollars)
        finally:
            if lease or (dollars and reservation.chain.quotas):
                charge = reservation.charge_for(dollars or 0.0)
                self._core.part(Quotas).charge(lease, reservation.chain, charge)

    def _report(self, reservation: Reservation, dollars: float | None) -> None:
        request, tokens = self.request, self._tokens
        if self.may_be_billed:
            self._usage.add(request.provider.name, request.model, tokens, dollars, self._marks)
        if self._started:
            count = tokens.input + tokens.output if tokens else 0
            detail = f"{self._subject} tokens={count} cost={dollars or 0.0:.6f} cached=false"
            self._gate.record_outcome(EVENT, detail, reservation.chain, **self._facts(dollars))
            facts = {"reserved": reservation.dollars, "billed": self.may_be_billed}
            self._tell_journal("charged", reservation.chain, dollars, tokens=tokens, **facts)

    def _tell_journal(
        self, kind: str, chain: Chain, dollars: float | None, **facts: object
    ) -> None:
        facts |= {"provider": self.request.provider.name, "model": self.request.model}
        profiles = [entry.name for entry in chain]
        self._gate.tell_journal(kind, self._marks, dollars=dollars or 0, profiles=profiles, **facts)

    def _facts(self, dollars: float | None) -> dict[str, object]:
        """What `pipe audit` adds up, and spans carry."""
        facts: dict[str, object] = {
            "operation": self.request.operation,
            "provider": self.request.provider.name,
            "model": self.request.model,
            "cost": dollars,
            "seconds": round(self._core.clock.monotonic() - self._started, 3),
        }
        if self._tokens:
            facts |= {"input_tokens": self._tokens.input, "output_tokens": self._tokens.output}
        return facts if self._answered else facts | {"failed": True}

    def _charge(self, reservation: Reservation) -> float | None:
        """None if the model has no known price."""
        if not self.may_be_billed or self.request.provider.free:
            return 0.0
        if self._tokens and self._tokens.cost is not None:
            return self._tokens.cost
        if self._tariff is None:
            return None
        return self._tariff.cost(self._tokens) if self._tokens else reservation.dollars


def no_known_bound(
    what: str, chain: Chain, cure: str = "send a plain chat, message, response or embedding"
) -> Refusal:
    return Refusal(
        f"the cost of {what} has no known bound, "
        f"and profile '{chain.budgeted[0].name}' has a budget",
        f"{cure}, or do without the budget",
    )
