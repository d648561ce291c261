"""The manual's links lead somewhere, its examples parse, and they print the output shown."""

import re
import textwrap

import pytest
from support.command import ROOT

from pipe_lang.cli import help as command_help
from pipe_lang.syntax.parser import parse

FENCE = re.compile(r"^ *```(?P<language>\w*)[^\n]*\n(?P<text>.*?)^ *``` *$", re.M | re.S)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples_in(markdown):
    """The line, the source and the promised output (or None) of each `pipe` block."""
    fences = list(FENCE.finditer(markdown))
    for fence, following in zip(fences, [*fences[1:], None], strict=False):
        if fence["language"] == "pipe":
            has_output = following is not None and following["language"] == "output"
            output = textwrap.dedent(following["text"]).splitlines() if has_output else None
            yield markdown.count("\n", 0, fence.start()) + 1, textwrap.dedent(fence["text"]), output


EXAMPLES = [
    pytest.param(source, output, id=f"{page.relative_to(ROOT)}:{line}")
    for page in PAGES
    for line, source, output in examples_in(page.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize(("source", "output"), EXAMPLES)
def test_example(source, output, run):
    assert parse(source, "main.pipe").statements
    if output is not None:
        assert [line.rstrip() for line in run(source)] == output


def test_examples_are_found_and_paired_with_their_output():
    page = "```pipe\na\n```\n```sh\nb\n```\n- c\n  ```pipe\n  d\n  ```\n\n  ```output\n  e\n  ```\n"
    assert list(examples_in(page)) == [(1, "a\n", None), (8, "d\n", ["e"])]
    assert any(example.values[1] for example in EXAMPLES)


def anchors_in(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_in(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("## `pipe a`, b\n[1](#pipe-a-b) [2](a.md#c) [`3`](b.md) [4](a.md) `f[0](x)`\n")
    assert list(broken_links(page)) == ["a.md#c", "b.md"]


def test_the_reference_of_the_commands_is_current():
    page = (ROOT / "docs/reference/commands.md").read_text("utf-8")
    assert page == command_help.markdown(), "run: make docs"
