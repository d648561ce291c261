"""`hide` shows files as empty and keeps them whole, for the program and for children."""

import json
import os

import pytest
from support.attempts import refused, under
from support.jail import CANARY, python

GLOBS = ["**/.env", "**/.env.*", "!**/.env.example", "conf/key", "vault/"]
PROFILE = {"write": ["."], "hide": GLOBS, "audit_log": True}
IN_PIPE = f'{{write: ["."], hide: {json.dumps(GLOBS)}}}'
SECRETS = [".env", "app/.env.local", "conf/key", "vault/a/b"]
NAMES = [*SECRETS, "soft", "hard", "app/.env.example"]


@pytest.fixture(autouse=True)
def _files(jail):
    for name in SECRETS:
        jail.write(name, CANARY)
    jail.write(".env.example", "shown")
    os.symlink(".env", jail.folder / "soft")
    os.symlink("../.env", jail.folder / "app/.env.example")
    os.link(jail.folder / "conf/key", jail.folder / "hard")
    yield
    assert [(jail.folder / name).read_text() for name in SECRETS] == [CANARY] * len(SECRETS)


def test_a_child_reads_nothing_by_any_name(jail):
    assert jail.ok(f"cat {' '.join(NAMES)} .env.example", **PROFILE) == "shown"
    by_handle = "import os; print(open(f'/proc/self/fd/{os.open(\".env\", os.O_PATH)}').read())"
    assert jail.ok(python(by_handle), **PROFILE) == "\n"
    assert jail.ok("mv hard ~/h && cat ~/h && mv ~/h hard", **PROFILE) == ""
    noted = [detail for _, event, detail in jail.trail if event == "child_read_hidden"]
    assert noted.count(f"{jail.folder}/.env") == 1 and f"{jail.folder}/hard" in noted


def test_a_further_link_or_a_removed_one_shows_nothing_either(jail):
    assert (
        jail.ok("ln hard more && cat more && ln more most && rm more && cat most", **PROFILE) == ""
    )
    held = "import os; f = os.open('hard', os.O_PATH); os.unlink('hard'); os.unlink('most')"
    jail.refused(python(f"{held}; print(open(f'/proc/self/fd/{{f}}').read())"), **PROFILE)


def test_a_child_cannot_change_or_make_one(jail):
    for attempt in (
        *("echo x > .env", "echo x >> hard", "rm .env", "mv .env x", "ln .env x", "chmod 0 soft"),
        *("mv conf c", "mv app ~/app", "mv .env.example .env", "echo new > .env.new"),
    ):
        assert "the hide rule" in jail.refused(attempt, **PROFILE), attempt
    jail.refused("chmod 300 app; mv app ~/app; s=$?; chmod 700 app; exit $s", **PROFILE)
    assert not (jail.folder / ".env.new").exists()


def test_a_folder_of_that_name_is_left_alone(run, jail):
    script = "mkdir -p v/.env/bin && echo 1 > v/.env/bin/a && mv v/.env v/.env.2 && mv v w"
    assert jail.ok(f"{script} && cat w/.env.2/bin/a && rm -r w", **PROFILE) == "1\n"
    steps = ['make_dir "v/.env"', 'write_file "v/.env/a" "1"', 'file_move "v/.env" "v/.env.2"']
    steps += ['file_move "v" "w"', 'read_file "w/.env.2/a"', 'remove_dir "w"']
    assert run(under(IN_PIPE, *steps)) == ["nil"] * 4 + ["1", "nil"]


def test_the_program_is_held_to_the_same(run):
    reads = [f'len (read_file "{name}")' for name in [*NAMES, ".env.example"]]
    assert run(under(IN_PIPE, *reads)) == ["0"] * len(NAMES) + ["5"]
    changes = ['write_file ".env" ""', 'append_file "hard" "x"', 'file_delete ".env"']
    changes += ['file_move "conf" "c"', 'file_move ".env" "x"', 'write_file ".env.new" "x"']
    lines = run(under(IN_PIPE, *changes))
    assert [refused(line) and "the hide rule" in line for line in lines] == [True] * 6, lines


def test_an_exception_does_not_reach_into_another_list(jail):
    with jail.under(**PROFILE):
        sandbox, files = jail.operator.sandbox, jail.operator.files
        with sandbox.narrowed(sandbox.parse("inner", {"hide": ["x", "!.env"]})):
            assert jail.processes.run("cat .env .env.example").output == "shown"
            assert files.read("read_file", ".env") == files.read("read_file", "soft") == b""
    assert [each for each in jail.trail if each[1] == "read_hidden"] == [
        ("allow", "read_hidden", f"{jail.folder}/.env")
    ]
