"""A change to a file that other tools run unasked is reported, on stderr and in the trail."""

import io
import re

import pytest
from support.attempts import under

NAMES = [".husky/pre-commit", ".envrc", ".vscode/tasks.json", ".claude/settings.json"]
NAMES += [".codex/config.toml", ".gemini/settings.json", "app/.mcp.json"]
QUIET = ["notes", ".vscode/extensions.json", "node_modules/a/.envrc"]
OTHER_WAYS = {"a/.zed/tasks.json", "b/.cursor", ".npmrc"}


@pytest.fixture(autouse=True)
def staged(jail):
    jail.write("staged/tasks.json", "")
    jail.write("target", "")
    (jail.folder / ".npmrc").symlink_to("target")
    (jail.folder / "link").symlink_to("../staged")
    for folder in "ab":
        (jail.folder / folder).mkdir()


def reported(text, folder):
    return sorted(re.findall(rf"changed '{folder}/([^']+)', which other tools run", text))


@pytest.mark.parametrize("rules", [{}, {"protect": ["x"]}], ids=["searched", "supervised"])
def test_by_a_child(jail, rules):
    profile = {"write": ["."], "audit_log": True, **rules}
    writes = [f"mkdir -p $(dirname {name}) && echo >> {name}" for name in NAMES * 2 + QUIET]
    others = ["mv staged a/.zed", "mv link b/.cursor", "echo > target", "echo > ~/.envrc"]
    jail.ok(" && ".join(writes + others), **profile)
    assert reported(jail.warnings, jail.folder) == sorted({*NAMES, *OTHER_WAYS})
    events = [event for _, event, _ in jail.trail]
    assert events.count("autorun_file_changed") == jail.warnings.count("\n") == 10


def test_by_the_program(run, jail):
    actions = [f'write_file "{name}" "x"' for name in NAMES * 2 + QUIET + ["target"]]
    actions += ['file_move "staged" "a/.zed"', 'file_move "link" "b/.cursor"']
    source = under('{write: ["."], audit_log: true}', *actions)
    assert set(run(source, stderr=(stderr := io.BytesIO()), audit_file="../trail")) == {"nil"}
    assert reported(stderr.getvalue().decode(), jail.folder) == sorted({*NAMES, *OTHER_WAYS})
    assert (jail.folder.parent / "trail").read_text().count("autorun_file_changed") == 10
    run('write_file ".envrc" "x"', stderr=(unconfined := io.BytesIO()))
    assert unconfined.getvalue() == b""
