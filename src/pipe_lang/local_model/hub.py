"""Models from Hugging Face, kept in the cache that its own tools use.

The hub's library is not used for this: it has one HTTP client for the whole process, must see
redirects that the gated transport follows, and sends large files through sockets of its own.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, BinaryIO, NamedTuple

import httpx2

from pipe_lang.core.failures import reported
from pipe_lang.core.streams import try_lock
from pipe_lang.drivers.net.http.transport import GatedTransport
from pipe_lang.errors import Fault
from pipe_lang.handles import Operator
from pipe_lang.local_model.cache import COMMIT, ModelCache, is_model_file, missing_from

_EVENT = "model_download"
_PATIENCE_SECONDS = 60
_MAX_LISTING_BYTES = 16 * 1024 * 1024
_DIGEST = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class _Listed(NamedTuple):
    name: str
    size: int
    # SHA-256 of a large file, or git's name for a small one.
    digest: str


class Download:
    """Fetches one model. What has arrived is kept, so a broken download goes on where it ended."""

    def __init__(self, operator: Operator, model: str, cache: ModelCache) -> None:
        self._operator = operator
        self._model = model
        self._cache = cache
        variables = operator.environment.of_host
        self._hub = (variables.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        token = variables.get("HF_TOKEN", "").strip()
        self._headers = {"authorization": f"Bearer {token}"} if token else {}
        self._total = self._arrived = self._shown = 0

    def run(self) -> None:
        self._operator.gate.record(_EVENT, f"{self._model} to {self._cache.folder}")
        try:
            commit, files = self._listing()
            with reported("write", self._cache.folder), self._alone():
                self._total = sum(file.size for file in files)
                self._say(f"Downloading {self._model} ({self._total / 1e6:,.0f} MB)\n")
                for file in files:
                    self._fetch(commit, file)
                self._cache.set_current(commit)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise self._failure(f"{error or 'timed out'}; run again to go on") from None
        finally:
            if self._shown and self._operator.console.error_is_terminal:
                self._say("\n")

    def _listing(self) -> tuple[str, list[_Listed]]:
        try:
            commit = self._json("revision/main")["sha"]
            if not COMMIT.fullmatch(commit):
                raise ValueError
            files = [
                _Listed(entry["path"], int(entry["size"]), (entry.get("lfs") or entry)["oid"])
                for entry in self._json(f"tree/{commit}")
                if is_model_file(entry["path"])
            ]
            if not all(_DIGEST.fullmatch(file.digest) for file in files):
                raise ValueError
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._failure(f"{self._hub} does not answer like a model hub") from None
        if missing := missing_from([file.name for file in files]):
            raise self._failure(f"it has no {missing}; choose another model")
        return commit, files

    def _json(self, path: str) -> Any:
        body = bytearray()
        with self._get(f"api/models/{self._model}/{path}", {}) as response:
            for piece in response.iter_bytes():
                body += piece
                if len(body) > _MAX_LISTING_BYTES:
                    raise ValueError
        return json.loads(body)

    def _fetch(self, commit: str, file: _Listed) -> None:
        blob = self._cache.blob(file.digest)
        if os.path.isfile(blob) and os.path.getsize(blob) == file.size:
            self._advance(file.size)
        else:
            os.makedirs(os.path.dirname(blob), exist_ok=True)
            with open(partial := f"{blob}.pipe-incomplete", "a+b") as kept:
                self._receive(f"{self._model}/resolve/{commit}/{file.name}", file.size, kept)
                intact = _digest_of(kept, file) == file.digest
            if not intact:
                os.remove(partial)
                raise self._failure(f"{file.name} arrived damaged; run again")
            os.replace(partial, blob)
        self._cache.link(commit, file.name, file.digest)

    def _receive(self, path: str, size: int, kept: BinaryIO) -> None:
        if (have := kept.tell()) >= size:
            self._advance(size)
            return
        with self._get(path, {"range": f"bytes={have}-"} if have else {}) as response:
            if response.status_code != 206:
                have = kept.truncate(0)
            self._advance(have)
            for piece in response.iter_bytes():
                have += kept.write(piece)
                if have > size:
                    return
                self._advance(len(piece))

    @contextmanager
    def _get(self, path: str, headers: dict[str, str]) -> Iterator[httpx2.Response]:
        if self._operator.gate.chain.own:
            raise self._failure("a profile was entered meanwhile")
        request = httpx2.Request(
            "GET",
            f"{self._hub}/{path}",
            headers={"user-agent": "pipe-lang", **self._headers, **headers},
            extensions={"timeout": httpx2.Timeout(_PATIENCE_SECONDS).as_dict()},
        )
        transport = GatedTransport(self._operator, _EVENT, endless=True)
        with closing(transport.handle_request(request)) as response:
            status = response.status_code
            if status in (401, 403, 404):
                raise self._failure(
                    f"HTTP {status}; check the name, and set HF_TOKEN if the model needs a login"
                )
            if status not in (200, 206):
                raise self._failure(f"HTTP {status}; run again to go on")
            yield response

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Another run may be fetching the same model."""
        os.makedirs(self._cache.folder, exist_ok=True)
        with open(os.path.join(self._cache.folder, ".pipe-lock"), "wb") as lock:
            if not try_lock(lock):
                self._say(f"Waiting for another download of {self._model}\n")
                while not try_lock(lock):
                    self._operator.threads.sleep(0.2)
            yield

    def _advance(self, count: int) -> None:
        self._arrived += count
        terminal = self._operator.console.error_is_terminal
        step = 1 if terminal else 10
        percent = self._arrived * 100 // max(self._total, 1) // step * step
        if percent > self._shown:
            self._shown = percent
            line = f"  {percent:3}%  {self._arrived / 1e6:,.0f} MB"
            self._say(f"\r{line}" if terminal else f"{line}\n")

    def _say(self, text: str) -> None:
        self._operator.console.write_error(text)

    def _failure(self, why: str) -> Fault:
        return Fault(self._operator.masker.masked(f"cannot download {self._model}: {why}"))


def _digest_of(kept: BinaryIO, file: _Listed) -> str:
    is_large = len(file.digest) == 64
    digest = hashlib.sha256() if is_large else hashlib.sha1(b"blob %d\0" % file.size)
    kept.seek(0)
    while block := kept.read(1024 * 1024):
        digest.update(block)
    return digest.hexdigest()
