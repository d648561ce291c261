"""The source of `index.py`, built from the declarations. `make docs` writes it."""

from pipe_lang import stdlib

_HEAD = '''\
"""The module that declares each builtin. `make docs` writes this file: do not edit it."""

from types import MappingProxyType

FAMILY_OF = MappingProxyType(
    {
'''


def index_source() -> str:
    rows = (
        f'        "{each.name}": "{module.__name__.rpartition(".")[2]}",\n'
        for module, declared in stdlib.families()
        for each in declared
    )
    return _HEAD + "".join(rows) + "    }\n)\n"
