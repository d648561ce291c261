"""The command line: flags, statuses and messages."""

import signal
import subprocess
import sys

import pytest
from support.attempts import refused, trying
from support.command import PIPE, ROOT

WRITE = trying('write_file "a" "x"')
SPIN = 'print "up"\nwhile true\n    try\n        1\n    catch e\n        2'


@pytest.mark.parametrize(
    ("words", "args"),
    [
        (["a", "-x", "--y=1"], "[a, -x, --y=1]"),
        (["-vm", "a", "-q", "--timeout", "60", "b"], "[a, b]"),
        (["--", "--sandbox", "-q"], "[--, --sandbox, -q]"),
        (["--audit-file", "t", "--allow-ai", "-c"], "[--audit-file, t, --allow-ai, -c]"),
    ],
)
def test_arguments_after_the_script(pipe, words, args):
    assert pipe.ok("print args", *words) == [args]
    assert [path.name for path in pipe.folder.iterdir()] == ["main.pipe"]


@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\n"), ("utf-8", "\r")]
)
def test_a_script_as_people_save_it(pipe, encoding, end):
    source = end.join(["-- Greets.", "if true", '    print "é"'])
    assert pipe.ok(source.encode(encoding)) == ["é"]


def test_source_on_the_command_line(pipe):
    assert pipe.run("-c", "print args", "a").stdout == "[a] \n"


def test_the_sandbox_flag_counts_anywhere(pipe):
    assert refused(*pipe.ok(WRITE, flags=["--sandbox"]))
    assert refused(*pipe.ok(WRITE, "--sandbox-profile=isolated"))
    assert not (pipe.folder / "a").exists()
    assert pipe.ok(WRITE) == ["nil"]


def test_allow_ai_counts_only_before_the_script(pipe):
    source = "print sandbox_info.ai sandbox_info.network"
    assert pipe.ok(source, flags=["--sandbox", "--allow-ai"]) == ["true false"]
    assert pipe.ok(source, "--allow-ai", flags=["--sandbox"]) == ["false false"]


def test_a_model_call_that_sandbox_refuses_names_the_flag(pipe, web):
    source = f'ai_provider "ollama" {{host: "{web.url}"}}\nask "hello"'
    assert "put --allow-ai before" in pipe.fails(source, flags=["--sandbox"])
    assert web.connections == 0


def test_repeated_profiles_form_a_chain(pipe):
    flags = ["--sandbox-profile", "strict", "--sandbox-profile", "noexec"]
    *chain, write = pipe.ok(
        trying("sandbox_info.chain") + WRITE, "--sandbox-profile", "none", flags=flags
    )
    assert chain == ["[strict, noexec]"] and refused(write)


@pytest.mark.parametrize("name", ["profile-v1.json", "profile-v1.toml"])
def test_version_1_profile_files(run, pipe, name):
    source = trying('write_file "out/a" "x"', 'write_file "a" "x"', "sandbox_info.budget")
    allowed, other, budget = run(source, profile=ROOT / "tests/samples" / name)
    assert (allowed, budget) == ("nil", "0.5") and refused(other) and "'profile-v1'" in other


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.json", b'\xef\xbb\xbf{\r\n "fs": "none"\r\n}'),
        ("p.json", '{"fs": "none"}\r\n'.encode("utf-16")),
        ("p.json", b"{\n // no files\n fs: 'none',\n}\n"),
        ("p.TOML", b'\xef\xbb\xbffs = "none"\r\n'),
    ],
)
def test_profile_files_as_people_save_them(run, pipe, name, content):
    pipe.write(name, content)
    assert run("print sandbox_info.fs", profile=name) == ["none"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.json", '{\n"fs": "none",\n"netwrok": false}', "p.json line 3: unknown config key"),
        ("p.json", '{\n"fs": "none"\n"ai": false}', "p.json line 3"),
        ("p.json", '{"deny": ["a"],\n"deny": []}', "'deny' appears twice"),
        ("p.json", "{“fs”: 1}", "straight quotes"),
        ("p.json", '{"version": 2}', "version 1 only"),
        ("p.json", "[]", "one object"),
        ("p.json", "", "is empty"),
        ("p.toml", '# budget = 1\nbudget = "1"', "p.toml line 2: config key 'budget'"),
        ("p.toml", "fs = none", "p.toml line 1"),
    ],
)
def test_a_bad_profile_file_stops_the_run(pipe, name, content, message):
    pipe.write(name, content)
    assert message in pipe.fails(WRITE, flags=["--sandbox-profile", name])
    assert not (pipe.folder / "a").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.pipe"], "open missing.pipe: no such file or directory"),
        (["."], "is a directory"),
        (["--sandbx", "x"], "unknown flag --sandbx (did you mean --sandbox?)"),
        (["--audit-file", "--sandbox", "x"], "--audit-file needs a value"),
        (["--timeout", "soon", "x"], "--timeout needs a number"),
        (["--sandbox-profile", "strcit", "x"], "did you mean 'strict'?"),
        (["--sandbox-profile", "gone.json", "x"], "open gone.json: no such file"),
        (["--ai-provider", "nope", "x"], "nope"),
        (["-c", "x = 1"], "Parse errors:\n  line 1 col 3"),
        (["-c", "1 / 0"], "Runtime error: E003: division by zero"),
    ],
)
def test_a_failure_gives_its_cause_and_status_1(pipe, words, message):
    outcome = pipe.run(*words)
    assert (outcome.status, outcome.stdout) == (1, "") and message in outcome.stderr


def test_help_and_version(pipe):
    assert "--sandbox-profile" in pipe.run("--help").stdout
    assert pipe.run("--version").stdout.startswith("Pipe (SPR) v1.3.0")


def test_timeout_ends_the_run_and_cannot_be_lifted_by_arguments(pipe):
    outcome = pipe(SPIN, "--timeout", "0", flags=["--timeout", "1"])
    assert (outcome.status, outcome.stderr) == (124, "TIMEOUT: execution exceeded 1s\n")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_signals_end_the_run_quietly(pipe, number, status):
    def heed_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with pipe.start("-c", SPIN, preexec_fn=heed_interrupts) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert (process.wait(30), process.stderr.read()) == (status, b"")


def test_a_closed_pipe_ends_the_run_quietly(pipe):
    with pipe.start("-c", "while true\n    print 1") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(30), process.stderr.read()) == (141, b"")


def test_input_and_read_stdin_share_one_buffer(pipe):
    source = 'print (input "name? ")\nprint_raw read_stdin'
    assert pipe(source, stdin=b" Ann Lee \r\nrest\n\xff").stdout == "name? Ann Lee \nrest\n\udcff"


def test_hello_loads_no_third_party_package(pipe):
    def imported_by(*words):
        command = [sys.executable, "-X", "importtime", *words]
        log = subprocess.run(
            command, capture_output=True, text=True, env=pipe.env, check=True
        ).stderr
        return {line.rpartition("|")[2].strip().split(".")[0] for line in log.splitlines()}

    # Python 3.11's `copy` looks for Jython's `org`.
    usual = imported_by("-c", "import copy") | sys.stdlib_module_names
    assert imported_by(PIPE, "-c", "print 1") - usual == {"pipe_lang"}


class TestRunningTests:
    def test_files_run_in_order_with_fresh_variables(self, pipe):
        pipe.write("a_test.pipe", 'x: 1\ntest "good"\n    1\ntest "bad"\n    assert false')
        pipe.write("b_test.pipe", 'test "fresh"\n    assert_error (fn: x)')
        pipe.write("c.test.pipe", "raise 1")
        outcome = pipe.run("-test")
        assert outcome.status == 1 and outcome.lines[0] == "  PASS good"
        assert outcome.lines[1].startswith("  FAIL bad (")
        assert outcome.lines[-5:] == [
            "FAIL a_test.pipe (a_test.pipe: some tests failed)",
            "  PASS fresh",
            "PASS b_test.pipe",
            "",
            "1 passed, 1 failed, 2 total",
        ]

    def test_files_and_folders_can_be_named(self, pipe):
        pipe.write("d/c.test.pipe", "1")
        pipe.write("one.pipe", "1")
        outcome = pipe.run("-test", "d", "one.pipe")
        assert outcome.status == 0 and outcome.lines[:2] == ["PASS d/c.test.pipe", "PASS one.pipe"]

    def test_none_found_is_a_failure(self, pipe):
        outcome = pipe.run("-test")
        assert outcome.status == 1 and outcome.stderr.startswith("No test files found")
