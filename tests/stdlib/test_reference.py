from collections import Counter

from support.command import ROOT

from pipe_lang import stdlib
from pipe_lang.stdlib.indexing import index_source
from pipe_lang.stdlib.reference import markdown, profile_keys


def test_the_page_is_current():
    assert (ROOT / "docs/reference/builtins.md").read_text("utf-8") == markdown(), "run: make docs"
    assert (ROOT / "docs/reference/keys.md").read_text("utf-8") == profile_keys(), "run: make docs"


def test_the_index_is_current():
    written = (ROOT / "src/pipe_lang/stdlib/index.py").read_text("utf-8")
    assert written == index_source(), "run: make docs"


def test_every_builtin_is_declared_once_and_described():
    declared = [each for _, family in stdlib.families() for each in family]
    assert [name for name, count in Counter(d.name for d in declared).items() if count > 1] == []
    assert [each.name for each in declared if not each.function.__doc__] == []
    assert [module.__name__ for module, _ in stdlib.families() if not module.__doc__] == []
