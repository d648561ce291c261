"""What a script needs to be a job: a status, standard error, commands and searches."""

import asyncio
import io
import json

import pytest
from pydantic import BaseModel

from pipe_lang.api import Runtime
from pipe_lang.errors import PipeError

CELL = (
    'sandbox_profile "cell" {write: ["."], deny: ["**/secret*"], exec: true}\nset_sandbox "cell"\n'
)


def test_exit_runs_the_defers_and_passes_catch(pipe):
    outcome = pipe("""
defer print "outer"
fn work
    defer eprint "inner"
    try
        exit 3
    catch error
        print "caught"
work()
print "after"
""")
    assert (outcome.status, outcome.lines, outcome.stderr) == (3, ["outer"], "inner \n")


@pytest.mark.parametrize(
    "source",
    [
        'ai_tool "t" "" {} (fn: exit 0)\ntool_call "t"',
        'with_sandbox "strict" (fn: exit 0)',
        "print (await (spawn (fn: exit 0)))",
    ],
)
def test_confined_code_cannot_exit(run, source):
    with pytest.raises(PipeError, match="only the main program can end the run"):
        run(source)


def test_a_programs_own_names_win(run):
    assert run("fn exit n\n    print n\nglob: 2\nexit glob\nprint 3") == ["2", "3"]
    assert run("print 1\nexit 0\nprint 2") == ["1"]


@pytest.mark.parametrize("start", ["", CELL])
def test_exec_takes_words_and_options_and_the_trail_says_how_it_ended(run, pipe, start):
    pipe.write("sub/a.txt", "in sub")
    trail = pipe.home / "trail.jsonl"
    source = """
print (exec ["echo", "$HOME; it's"]).stdout
done: exec "cat a.txt -; echo oh >&2; exit 4" {cwd: "sub", input: repeat "x" 200000}
print (len done.stdout) done.status done.stderr
late: exec ["sh", "-c", "printf early; sleep 30"] {timeout: 1}
print late.stdout late.status late.error
ai_tool "t" "" {} (fn: raise "no")
assert_error (fn: tool_call "t")
"""
    assert [line for line in run(start + source, audit_file=trail) if line] == [
        "$HOME; it's",
        "200006 4 oh",
        "early -1 signal: killed; timed out after 1 s",
    ]
    entries = map(json.loads, trail.read_text().splitlines())
    ends = [(e["event"], e["outcome"], e.get("status")) for e in entries if "outcome" in e]
    assert ends == [
        ("exec_end", "ok", 0),
        ("exec_end", "failed", 4),
        ("exec_end", "failed", -1),
        ("tool_end", "failed", None),
    ]


def test_exec_starts_in_no_folder_that_it_may_not_read(run, pipe):
    with pytest.raises(PipeError, match="blocked by profile 'cell'"):
        run(CELL + f'exec ["ls"] {{cwd: "{pipe.home}"}}')


def test_glob_and_grep_pass_over_denied_files(run, pipe):
    for name in ("a.py", "src/b.py", "src/secret.py", "secrets/c.py", ".git/d.py"):
        pipe.write(name, "\ufeffone\r\nneedle\r\n")
    pipe.write("blob.bin", b"\0\nneedle\n")
    (pipe.folder / "src/loop").symlink_to("..")
    search = 'print (glob "**/*.py") (glob "s*") (glob "no/*")\nprint (grep "^needle$")'
    assert run(CELL + search) == [
        "[a.py, src/b.py] [src/] []",
        "[{line: 2, path: a.py, text: needle}, {line: 2, path: src/b.py, text: needle}]",
    ]
    assert run(search)[0] == "[a.py, secrets/c.py, src/b.py, src/secret.py] [secrets/, src/] []"
    with pytest.raises(PipeError, match="deny rule"):
        run(CELL + 'grep "x" "src/secret.py"')


def test_check_knows_them(pipe):
    pipe.write(
        "a.pipe",
        'sandbox_profile "p" {read: ["src"], exec: true, exec_whitelist: ["ls"]}\nset_sandbox "p"\n'
        'eprint (glob "src/*") (exec ["ls"])\ngrep "x" "/etc"\nexec ["cat", "a b"]\nexit 2',
    )
    outcome = pipe.run("check", "a.pipe")
    said = outcome.stdout + outcome.stderr
    assert "read of '/etc' blocked" in said and "(cat) not in exec whitelist" in said
    assert "undefined" not in said and "(ls) not" not in said


class Place(BaseModel):
    city: str
    days: int = 1


def test_a_python_tool_may_be_async_and_take_models(pipe):
    async def longest(places: list[Place]):
        await asyncio.sleep(0)
        return max(places, key=lambda place: place.days)

    with Runtime(cwd=pipe.folder, environ=pipe.env, stdout=io.BytesIO()) as runtime:
        runtime.add_tool(longest)
        places = [{"city": "Oslo"}, {"city": "Rome", "days": 3}]
        assert runtime.call("tool_call", "longest", {"places": places}) == "{city: Rome, days: 3}"
        with pytest.raises(PipeError, match="'city' is a required property"):
            runtime.call("tool_call", "longest", {"places": [{}]})
        listed = runtime.run('mcp_server "s" "1"\nmcp_tools')
        assert listed[0]["schema"]["$defs"]["Place"]["required"] == ["city"]
