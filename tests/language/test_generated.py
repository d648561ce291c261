"""Generated programs pass the verifier, which every compile runs, and agree with a reference."""

import io
import re

import pytest
from support.random_programs import expression_program, statement_program
from support.reference_evaluator import Reference, TooLong, show

from pipe_lang.api import Runtime
from pipe_lang.errors import PipeError
from pipe_lang.runtime.context import Context
from pipe_lang.runtime.declaration import builtin
from pipe_lang.runtime.interpreter import Interpreter
from pipe_lang.runtime.tiering import TieredCompiler
from pipe_lang.values import Value

pytestmark = pytest.mark.slow


@pytest.fixture
def operator(tmp_path):
    with Runtime(stdout=io.BytesIO(), stderr=io.BytesIO(), cwd=tmp_path, environ={}) as runtime:
        yield runtime.engine.operator


def compiled_log(operator, source, hot_after):
    log = []

    @builtin()
    def note(value: Value) -> Value:
        log.append(show(value))
        return value

    context = Context(operator.task, {"note": note})
    context.service(TieredCompiler).hot_after = hot_after
    try:
        with operator.threads.under(operator.sandbox.root):
            context.service(Interpreter).run(source, "main.pipe")
    except PipeError as error:
        assert error.__cause__ is None, source
        code = re.search("E00[0-9]", error.text)
        log.append(code[0] if code else "other")
    return log


@pytest.mark.parametrize(
    ("generate", "count"), [(expression_program, 800), (statement_program, 250)]
)
def test_compiled_code_agrees_with_the_reference(operator, generate, count):
    compared = 0
    for seed in range(count):
        source = generate(seed)
        try:
            expected = Reference(source).log
        except TooLong:
            continue
        assert compiled_log(operator, source, 1 + seed % 5 // 3) == expected, (
            f"seed {seed}:\n{source}"
        )
        compared += 1
    assert compared > count * 0.8
