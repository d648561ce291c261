"""A language model in this process, run by PyTorch and Transformers.

The libraries get open files and parsed data, never a name or a folder. So they have nothing to
look up on the network, and no code, pickle or template of the model's to run.
"""

import dataclasses
import json
import os
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import safetensors.torch
import tokenizers
import torch
import transformers

from pipe_lang.drivers.files.saved_text import MAX_BYTES, saved_text
from pipe_lang.errors import Fault
from pipe_lang.local_model.cache import is_weights
from pipe_lang.local_model.files import OpenModel

# Settings that a configuration class reads without declaring them.
_UNDECLARED_SETTINGS = ("rope_theta", "rope_scaling", "partial_rotary_factor", "head_dim")
# Reading a prompt in parts bounds the memory and time of one step.
_TOKENS_PER_STEP = 512


class Engine:
    """For one thread at a time. It remembers the last text, so a conversation is read only once."""

    def __init__(self, files: OpenModel) -> None:
        settings = _json(files, "config.json")
        config = _configuration(settings)
        self.tokenizer_json = _text(files["tokenizer.json"])
        self.chat_template = _chat_template(files)
        self._tokenizer = _tokenizer(self.tokenizer_json)
        self._network = _network(config, files)
        self.vocabulary_size: int = config.vocab_size
        self.context_size: int = getattr(config, "max_position_embeddings", None) or 2048
        self._seen: list[int] = []
        self._memory: Any = None
        self._between_layers: Callable[[], None] = lambda: None
        for part in self._network.modules():
            for layer in part if isinstance(part, torch.nn.ModuleList) else ():
                layer.register_forward_pre_hook(lambda *_: self._between_layers())

    def encode(self, text: str) -> list[int]:
        """Text stays text, even if it spells a control token."""
        valid = text.encode(errors="replace").decode()
        return list(self._tokenizer.encode(valid, add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens)))

    def token_named(self, name: str) -> int | None:
        token: int | None = self._tokenizer.token_to_id(name)
        return token

    def likeliest(
        self,
        tokens: Sequence[int],
        allowed: bytes | None,
        check: Callable[[], None],
        temperature: float = 0.0,
    ) -> int:
        """The token to follow `tokens`, of those not zero in `allowed`. `check` may raise.

        With a temperature it is drawn by chance.
        """
        self._between_layers = check
        with torch.inference_mode():
            scores = self._scores(list(tokens)).float().nan_to_num()
            if allowed is not None:
                mask = torch.frombuffer(bytearray(allowed), dtype=torch.uint8)[: len(scores)]
                scores = scores.masked_fill(mask == 0, -torch.inf)
            if temperature:
                chances = torch.softmax((scores - scores.max()) / max(temperature, 1e-4), 0)
                return int(torch.multinomial(chances, 1))
            return int(scores.argmax())

    def _scores(self, tokens: list[int]) -> Any:
        # Taken out meanwhile, so that an interrupted step leaves nothing half written.
        seen, memory, self._seen, self._memory = self._seen, self._memory, [], None
        most = min(len(seen), len(tokens) - 1)
        known = next((place for place in range(most) if seen[place] != tokens[place]), most)
        if known < len(seen):
            if known and all(type(layer) is transformers.DynamicLayer for layer in memory.layers):
                memory.crop(known - len(seen))
            else:
                known, memory = 0, None
        for start in range(known, len(tokens), _TOKENS_PER_STEP):
            step = self._network(
                input_ids=torch.tensor([tokens[start : start + _TOKENS_PER_STEP]]),
                cache=memory,
                use_cache=True,
                logits_to_keep=1,
            )
            memory = step.cache
        self._memory, self._seen = memory, tokens
        return step.logits[0, -1]


def _text(file: BinaryIO) -> str:
    size = os.fstat(file.fileno()).st_size
    return saved_text(os.pread(file.fileno(), min(size, MAX_BYTES), 0))


def _json(files: OpenModel, name: str) -> dict[str, Any]:
    try:
        if isinstance(parsed := json.loads(_text(files[name])), dict):
            return parsed
    except ValueError:
        pass
    raise Fault(f"its {name} is damaged")


def _chat_template(files: OpenModel) -> str:
    if "chat_template.jinja" in files:
        return _text(files["chat_template.jinja"])
    return str(_json(files, "tokenizer_config.json").get("chat_template") or "")


def _tokenizer(definition: str) -> Any:
    try:
        tokenizer = tokenizers.Tokenizer.from_str(definition)
    except Exception:
        raise Fault("its tokenizer.json is damaged") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer


def _configuration(settings: dict[str, Any]) -> Any:
    """Only the architecture's own settings: others can name code or kernels to fetch and run."""
    name = str(settings.get("model_type"))
    kinds: Any = transformers.CONFIG_MAPPING
    kind: Any = kinds[name] if name in kinds else None  # noqa: SIM401 (its `get` finds nothing)
    if kind not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or kind.sub_configs:
        raise Fault("it is not a text model that Transformers knows, and its own code is never run")
    if settings.get("quantization_config"):
        raise Fault("its weights are quantized; choose the plain version")
    general = {field.name for field in dataclasses.fields(transformers.PreTrainedConfig)}
    own = {field.name for field in dataclasses.fields(kind)} - general
    wanted = own.union(_UNDECLARED_SETTINGS, kind.attribute_map)
    return kind(**{key: value for key, value in settings.items() if key in wanted})


def _network(config: Any, files: OpenModel) -> Any:
    weights: dict[str, Any] = {}
    for name in filter(is_weights, files):
        try:
            weights |= safetensors.torch.load_file(f"/dev/fd/{files[name].fileno()}")
        except safetensors.SafetensorError:
            raise Fault(f"its {name} is damaged or incomplete") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    network, report = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].from_pretrained(
        None,
        config=config,
        state_dict=weights,
        generation_config=transformers.GenerationConfig(),
        dtype=torch.bfloat16,
        use_kernels=False,
        local_files_only=True,
        output_loading_info=True,
    )
    if report["missing_keys"]:
        raise Fault("its weights do not match its config.json")
    return network
