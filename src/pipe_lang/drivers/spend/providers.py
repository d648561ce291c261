"""The providers. One that speaks a known wire format needs nothing but a row here."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType

from pipe_lang.core.state import Core
from pipe_lang.errors import Fault
from pipe_lang.records import NamedTuple

EVENT = "ai_call"
_NO_HOST = "https://unset.invalid"


class Provider(NamedTuple):
    """One row of the table below."""

    name: str
    # How the builtins usually talk to it: a key of `WIRES` in `ai/wire.py`. See `ai/routes.py`.
    wire: str
    model: str
    # Empty for a model that runs in this process.
    host: str = ""
    key_variable: str = ""
    # If each customer has a host of their own, what it looks like.
    host_form: str = ""
    # A pattern for its regional hosts, if the price list does not know them.
    other_hosts: str = ""
    free: bool = False
    # The output cap sent when the program gives none.
    usual_cap: int | None = None
    cap_field: str = "max_tokens"
    # The most tokens that the provider's own template adds to a prompt.
    template_tokens: int = 256
    # None: `embed` gives the lexical vector. Empty: see `Selection.embedder`.
    embed_model: str | None = None
    # Whether `embed_model` may be set in the config.
    can_embed: bool = False
    moderation_model: str = ""
    # Whether `thinking` may be set in the config.
    thinks: bool = False


_ROWS = (
    Provider(
        "openai",
        "openai",
        "gpt-6-luna",
        "https://api.openai.com",
        "OPENAI_API_KEY",
        other_hosts=r".*\.api\.openai\.com",
        cap_field="max_completion_tokens",
        template_tokens=8,
        embed_model="text-embedding-3-small",
        can_embed=True,
        moderation_model="omni-moderation-latest",
    ),
    Provider(
        "anthropic",
        "anthropic",
        "claude-haiku-5-5",
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        usual_cap=16_384,
        template_tokens=16,
    ),
    Provider(
        "deepseek",
        "openai",
        "deepseek-flash",
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        template_tokens=96,
        thinks=True,
    ),
    Provider(
        "ollama",
        "openai",
        "llama3.1:8b",
        "http://localhost:11434",
        free=True,
        embed_model="",
        can_embed=True,
    ),
    Provider(
        "openrouter",
        "openai",
        "openrouter/free",
        "https://openrouter.ai/api",
        "OPENROUTER_API_KEY",
        can_embed=True,
    ),
    Provider(
        "opencode",
        "openai",
        "deepseek-v4-flash",
        "https://opencode.ai/zen",
        "OPENCODE_API_KEY",
        usual_cap=16_384,
    ),
    Provider(
        "gemini",
        "openai",
        "gemini-3.8-flash",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        can_embed=True,
    ),
    Provider(
        "azure",
        "responses",
        "gpt-6-luna",
        _NO_HOST,
        "AZURE_OPENAI_API_KEY",
        host_form="https://RESOURCE.openai.azure.com",
        cap_field="max_completion_tokens",
        can_embed=True,
    ),
    Provider(
        "bedrock",
        "responses",
        "anthropic.claude-haiku-5-5",
        "https://bedrock-mantle.us-east-1.api.aws",
        "AWS_BEARER_TOKEN_BEDROCK",
        other_hosts=r"bedrock-mantle\..*\.api\.aws|bedrock-runtime-fips\..*\.amazonaws\.com",
        cap_field="max_completion_tokens",
    ),
    Provider(
        "vertex",
        "openai",
        "google/gemini-3.8-flash",
        _NO_HOST,
        "VERTEX_ACCESS_TOKEN",
        host_form="https://aiplatform.googleapis.com/v1/projects/PROJECT/locations/global",
    ),
    Provider(
        "local",
        "local",
        "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        free=True,
        usual_cap=1024,
    ),
    Provider("script", "script", "script", free=True),
)

PROVIDERS: Mapping[str, Provider] = MappingProxyType({row.name: row for row in _ROWS})


def mask_keys(core: Core) -> None:
    """Every provider's key is masked, in use or not, and so are those that `dotenv` brings."""
    core.masker.key_variables = frozenset(row.key_variable for row in _ROWS) - {""}
    for name in core.masker.key_variables:
        core.masker.add_key(core.environment.of_host.get(name, ""))


def describe(provider: Provider, model: str) -> str:
    """How the trail names a model."""
    return f"provider={provider.name} model={model}"


def provider_named(name: str) -> Provider:
    if name not in PROVIDERS:
        raise Fault(f"unknown provider '{name}'; use one of {', '.join(PROVIDERS)}")
    return PROVIDERS[name]
