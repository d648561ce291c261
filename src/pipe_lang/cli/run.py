"""`pipe FILE` and `pipe run FILE`."""

from pipe_lang.cli.flags import UsageError, parse_flags
from pipe_lang.cli.session import run_script, runtime_for
from pipe_lang.cli.signals import start_timeout


def main(words: list[str]) -> int:
    flags = parse_flags(words)
    if flags.asks_for_help:
        from pipe_lang.cli import help

        return help.main([])
    if "--version" in flags.switches:
        from pipe_lang.cli import version

        return version.main([])
    if "-test" in flags.switches:
        from pipe_lang.cli import test_runner

        return test_runner.main(words)
    if not flags.has_script:
        raise UsageError("run needs a file; see pipe --help")
    start_timeout(flags.timeout)
    with runtime_for(flags, flags.args) as runtime:
        return run_script(runtime, flags)
