"""Writing a reply one token at a time, from those that are allowed."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol

from llguidance import LLTokenizer

from pipe_lang.ai.local_grammar import endings, matcher_for, require_sound
from pipe_lang.errors import Fault

_MAX_ENDING_BYTES = 2000


class Model(Protocol):
    def decode(self, tokens: Sequence[int]) -> str: ...

    def likeliest(
        self,
        tokens: Sequence[int],
        allowed: bytes | None,
        check: Callable[[], None],
        temperature: float = 0.0,
    ) -> int: ...


class Written(NamedTuple):
    text: str
    tokens: int
    # The cap ended it, not the model.
    cut: bool = False


class Writer(NamedTuple):
    model: Model
    vocabulary: LLTokenizer
    # Raises when the time is up.
    check: Callable[[], None]
    # At 0 the likeliest token is always taken.
    temperature: float = 0.0

    def text(
        self,
        prompt: Sequence[int],
        cap: int,
        ends: Collection[int],
        until: str | None,
        on_text: Callable[[str], None] | None,
        opening: bytes | None = None,
    ) -> Written:
        """Free text, up to one of the tokens `ends` or to the end of the first `until`.

        `opening` says which tokens it may start with.
        """
        written: list[int] = []
        text, shown, cut = "", 0, True
        while cut and len(written) < cap:
            allowed = None if written else opening
            written.append(self._next([*prompt, *written], allowed))
            if written[-1] in ends:
                cut = False
                break
            text = self.model.decode(written)
            if until and until in text:
                text, cut = text.partition(until)[0] + until, False
            # A token may hold part of a character, or of `until`.
            settled = len(_without_start_of(until or "", text.rstrip("\ufffd")))
            if on_text and settled > shown:
                on_text(text[shown:settled])
                shown = settled
        if on_text and (rest := text.removesuffix(until or "")[shown:]):
            on_text(rest)
        return Written(text, len(written), cut)

    def json(self, prompt: Sequence[int], cap: int, grammar: str) -> Written:
        """A whole sentence of `grammar`, in at most `cap` tokens."""
        matcher = matcher_for(grammar, self.vocabulary)
        written: list[int] = []
        while not matcher.is_stopped() and len(written) < cap:
            tokens = matcher.compute_ff_tokens()[: cap - len(written)]
            if not tokens:
                allowed = matcher.compute_logit_bias()
                require_sound(matcher)
                tokens = [self._next([*prompt, *written], allowed)]
                if tokens[0] in self.vocabulary.eos_tokens:
                    break
            matcher.consume_tokens(tokens)
            require_sound(matcher)
            written += tokens
        if not matcher.is_accepting():
            return self._finished(written, cap, grammar)
        cut = len(written) == cap and not matcher.is_stopped()
        return Written(self.vocabulary.decode_str(written), len(written), cut)

    def _next(self, tokens: list[int], allowed: bytes | None) -> int:
        return self.model.likeliest(tokens, allowed, self.check, self.temperature)

    def _finished(self, written: list[int], cap: int, grammar: str) -> Written:
        """As much of `written` as leaves room to close it."""

        def beginning(count: int) -> bytes:
            self.check()
            return self.vocabulary.decode_bytes(written[:count])

        beginnings = map(beginning, range(len(written), -1, -1))
        for whole in endings(grammar, beginnings, _MAX_ENDING_BYTES):
            if (count := len(self.vocabulary.tokenize_bytes(whole))) <= cap:
                return Written(whole.decode(), count, cut=True)
        raise Fault(f"no well-formed reply fits in the {max(cap, 0)} tokens left; allow more")


def _without_start_of(mark: str, text: str) -> str:
    for length in range(len(mark), 0, -1):
        if text.endswith(mark[:length]):
            return text[:-length]
    return text
