"""From a model's name or folder to its open files.

They are opened when the model is chosen and read when it is first asked. So what is loaded is what
the gate admitted, whatever has become of the paths or of the program's rights in between.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from importlib.util import find_spec
from typing import BinaryIO

from pipe_lang.core.failures import reported
from pipe_lang.errors import Fault
from pipe_lang.handles import Operator
from pipe_lang.local_model.cache import ModelCache, is_model_file, missing_from

OpenModel = Mapping[str, BinaryIO]

_EVENT = "model_load"
_LIBRARIES = ("torch", "transformers", "llguidance")
_HUB_NAME = re.compile(r"(?!.*--)\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
INSTALL_HINT = "run `pip install '.[local]'` in Pipe's source folder, or `make agent`"


def require_libraries() -> None:
    if not all(map(find_spec, _LIBRARIES)):
        raise Fault(f"the provider 'local' needs the extra pipe-lang[local]: {INSTALL_HINT}")


class ModelFiles:
    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self._closing = ExitStack()

    def open(self, model: str) -> OpenModel | None:
        """None for a model that is not on this machine, and that a profile forbids fetching."""
        if model.startswith(("/", "./", "../", "~/")) or model in (".", ".."):
            return self._from_folder(model)
        if not _HUB_NAME.fullmatch(model):
            raise Fault(
                f"'{model}' is no model: give its name on Hugging Face, as in 'owner/model', "
                "or a folder that starts with '/', './' or '~/'"
            )
        return self._from_cache(model)

    def close(self) -> None:
        self._closing.close()

    def _from_folder(self, folder: str) -> OpenModel:
        operator = self._operator
        if folder.startswith("~/"):
            folder = operator.environment.home + folder[1:]

        def open_one(name: str) -> BinaryIO:
            access = operator.files.admit(_EVENT, os.path.join(folder, name), write=False)
            file = operator.files.open(_EVENT, access, os.O_RDONLY)
            operator.protected.add(access.real)
            return file

        names = operator.files.names(_EVENT, folder)
        if missing := missing_from(names):
            raise Fault(f"the model folder {folder} has no {missing}")
        return self._opened(names, open_one)

    def _from_cache(self, model: str) -> OpenModel | None:
        """The cache counts as part of Pipe's installation: no right is needed to load from it."""
        operator = self._operator
        cache = ModelCache(operator.environment, model)
        operator.protected.add(cache.folder)
        if not cache.snapshot() and not operator.gate.chain.own:
            from pipe_lang.local_model.hub import Download

            Download(operator, model, cache).run()
        if not (folder := cache.snapshot()):
            return None
        home = os.path.realpath(cache.folder)

        def open_one(name: str) -> BinaryIO:
            path = os.path.realpath(os.path.join(folder, name))
            if os.path.commonpath([home, path]) == home:
                return open(path, "rb", buffering=0)
            # A link out of the cache must not be a way to read what a profile hides.
            access = operator.files.admit(_EVENT, path, write=False)
            return operator.files.open(_EVENT, access, os.O_RDONLY)

        operator.gate.record(_EVENT, model)
        with reported("open", folder):
            return self._opened(os.listdir(folder), open_one)

    def _opened(self, names: Iterable[str], open_one: Callable[[str], BinaryIO]) -> OpenModel:
        with ExitStack() as opening:
            files = {n: opening.enter_context(open_one(n)) for n in filter(is_model_file, names)}
            self._closing.push(opening.pop_all())
        return files
