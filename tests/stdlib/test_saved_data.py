"""Files as people save them, and results that lose some of the data."""

import io

import pytest
from dotenv import dotenv_values

from pipe_lang.config.env_files import read_env_file

ENV = """# keys
export A=one
B=two # note
C="three"
D="over
two lines"
E='${HOME} \\n'
F=${HOME}#x
BARE
"""


@pytest.fixture
def warnings(run):
    def of(source):
        stderr = io.BytesIO()
        run(source, stderr=stderr)
        return stderr.getvalue().decode().splitlines()

    return of


@pytest.mark.parametrize(("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16")])
def test_dotenv_and_env_file_read_as_python_dotenv_does(run, pipe, ending, encoding):
    path = pipe.write(".env", ENV.replace("\n", ending).encode(encoding))
    right = dotenv_values(stream=io.StringIO(ENV), interpolate=False)
    assert right.pop("BARE") is None and right["F"] == "${HOME}#x"
    assert read_env_file(str(path)) == right
    source = 'print (dotenv ".env")\n' + "\n".join(f'print (env "{name}")' for name in right)
    assert run(source) == "\n".join(["6", *right.values()]).split("\n")


def test_dotenv_names_the_line_that_it_skips_and_not_its_text(warnings, pipe):
    pipe.write(".env", 'A=1\n\nB="canary\nC=3')
    (said,) = warnings('dotenv ".env"\nassert_eq (env "C") "3"')
    assert "line 3" in said and "canary" not in said


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_lines_drops_a_byte_order_mark(run, pipe, encoding):
    pipe.write("f", "é\nb".encode(encoding))
    assert run('print (read_lines "f")') == ["[é, b]"]


@pytest.mark.parametrize(
    ("losing", "cause", "control"),
    [
        (r'csv_parse "a,a\n1,2"', 'columns 1 and 2 are both "a"', r'csv_parse "a,b,,\n1,2,,"'),
        ("csv_format [{a: 1}, {b: 2}]", "first row lacks", 'csv_format [{a: 1}, {b: 2}] ["a"]'),
        ('to_json (read_file "latin")', "not UTF-8", 'to_json "é<"'),
        ('parse_json "9223372036854775808"', "64 bits", 'parse_json "[9223372036854775807, 1e30]"'),
        ('parse_json "-9223372036854775809"', "64 bits", 'parse_json "-9223372036854775808"'),
        ('to_num "123456789012345678901234"', "64 bits", 'to_num "1.5e30"'),
        ('parse_json `{"k": 1, "k": 2}`', "repeats a key", 'parse_json `[{"k": 1}, {"k": 2}]`'),
        (r'parse_json `"\ud83d"`', "surrogate", r'parse_json `"\ud83d\ude00"`'),
    ],
)
def test_a_result_that_loses_data_warns_once(warnings, pipe, losing, cause, control):
    pipe.write("latin", b"caf\xe9")
    (said,) = warnings(f"await (spawn (fn: {losing}))\n{losing}\n{losing}")
    assert said.startswith("pipe: warning: ") and cause in said
    assert warnings(control) == []
