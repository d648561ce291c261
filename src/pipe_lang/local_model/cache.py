"""Which files make a model, and where Hugging Face's cache keeps them."""

import os
import re
from collections.abc import Collection
from contextlib import suppress

from pipe_lang.core.environment import Environment

COMMIT = re.compile(r"[0-9a-f]{40}")
_NEEDED = ("config.json", "tokenizer.json", "tokenizer_config.json")
_WANTED = (*_NEEDED, "chat_template.jinja")
_WEIGHTS = re.compile(r"model(?:-[0-9]{5}-of-([0-9]{5}))?\.safetensors")


def is_weights(name: str) -> bool:
    return _WEIGHTS.fullmatch(name) is not None


def is_model_file(name: str) -> bool:
    """No other file is fetched or opened: none that holds code, and no pickled weights."""
    return name in _WANTED or is_weights(name)


def missing_from(names: Collection[str]) -> str | None:
    """A file that a model needs and that is not among `names`."""
    counts = [match[1] for match in map(_WEIGHTS.fullmatch, names) if match]
    if not counts:
        return "model.safetensors (weights in other formats are never loaded)"
    shards = [
        f"model-{number:05}-of-{count}.safetensors"
        for count in counts[:1]
        for number in range(1, int(count or 0) + 1)
    ]
    return next((name for name in (*_NEEDED, *shards) if name not in names), None)


class ModelCache:
    """One model's part of the cache: files by digest, and for each commit a folder of links."""

    def __init__(self, environment: Environment, model: str) -> None:
        variable = environment.of_host.get
        caches = variable("XDG_CACHE_HOME") or "~/.cache"
        home = variable("HF_HOME") or f"{caches}/huggingface"
        root = re.sub(
            "^~(?=/)", lambda _: environment.home, variable("HF_HUB_CACHE") or f"{home}/hub"
        )
        self.folder = os.path.join(environment.cwd, root, "models--" + model.replace("/", "--"))
        self._current = os.path.join(self.folder, "refs", "main")

    def snapshot(self) -> str | None:
        """The folder of the model's files, if they are all there."""
        with suppress(OSError):
            with open(self._current, encoding="ascii", errors="replace") as file:
                commit = file.read(64).strip()
            folder = os.path.join(self.folder, "snapshots", commit)
            if COMMIT.fullmatch(commit):
                names = [n for n in os.listdir(folder) if os.path.isfile(os.path.join(folder, n))]
                return None if missing_from(names) else folder
        return None

    def blob(self, digest: str) -> str:
        return os.path.join(self.folder, "blobs", digest)

    def link(self, commit: str, name: str, digest: str) -> None:
        path = os.path.join(self.folder, "snapshots", commit, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if not os.path.exists(path):
            with suppress(FileNotFoundError):
                os.remove(path)
            os.symlink(os.path.join("..", "..", "blobs", digest), path)

    def set_current(self, commit: str) -> None:
        os.makedirs(os.path.dirname(self._current), exist_ok=True)
        with open(self._current, "w", encoding="ascii") as file:
            file.write(commit)
