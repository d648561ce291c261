"""`pipe build`: pack a program into one executable file, or run such a file."""

import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from pipe_lang.bundle.archive import bundle_bytes, is_bundle, read_bundle
from pipe_lang.bundle.unpacking import mount, unpacked
from pipe_lang.cli.flags import Flags, UsageError, own_values, parse_flags
from pipe_lang.cli.module_commands import gated_operator, note, operands
from pipe_lang.cli.output import say, write
from pipe_lang.cli.session import run_script, runtime_for, write_error
from pipe_lang.cli.signals import start_timeout
from pipe_lang.errors import Fault, ParseError

HELP = """\
Usage: pipe build [flags] FILE [[-o] OUT] [--embed-file PATH]...
       pipe build [flags] --run BUILT [args]

Packs a program and all that it imports into one executable file, which runs wherever `pipe` is on
PATH. All of that file's arguments go to `args`.

  -o OUT              the file to write; the default is FILE without .pipe
  --embed-file PATH   pack this file too, for the program to read by the same path; repeatable
  --run BUILT         run a built program, under flags such as --sandbox-profile that stand before
"""
_OWN_FLAGS = ("-o", "--embed-file")


def main(words: list[str]) -> int:
    own, others = own_values(words, _OWN_FLAGS, until=("--", "--run"))
    if "--run" in takewhile(lambda word: word != "--", others):
        at = others.index("--run")
        flags, built = parse_flags(others[:at], "build"), others[at + 1 :]
        if flags.has_script or any(own.values()) or not built:
            raise UsageError("usage: pipe build [flags] --run BUILT [args]")
        return _run(flags, built[0], built[1:])
    flags = parse_flags(others, "build", _OWN_FLAGS)
    if flags.asks_for_help:
        write(HELP)
        return 0
    script, output = operands(flags, "build", "", "")
    if not script or len(outputs := [*filter(None, [output]), *own["-o"]]) > 1:
        raise UsageError("usage: pipe build FILE [-o OUT]")
    return _build(flags, script, "".join(outputs), own["--embed-file"])


def _build(flags: Flags, script: str, named_output: str, embedded: list[str]) -> int:
    from pipe_lang.bundle.packing import Packer
    from pipe_lang.cli.report import describe
    from pipe_lang.config.whole_files import replace_files

    output = named_output or script.removesuffix(".pipe")
    with gated_operator(flags, "build") as operator:
        packer = Packer(operator)
        try:
            bundle = operator.threads.worker(lambda: packer.pack(script, embedded)).result()
        except ParseError as error:
            operator.masker.mask_error(error)
            write_error(describe(error))
            return 1
        _check_output(output, [*packer.names, *embedded], was_named=bool(named_output))
        operator.gate.record("build", f"write {output}")
        replace_files({output: bundle_bytes(bundle)}, executable=True)
        for line in packer.notes:
            note(line)
        say(f"Built {script} -> {output}")
    return 0


def _check_output(output: str, sources: Iterable[str], *, was_named: bool) -> None:
    cure = "choose another name with -o"
    if os.path.basename(output) in ("", "pipe"):
        raise Fault(f"a built program cannot be called '{output}', since it starts pipe; {cure}")
    if not os.path.exists(output):
        return
    if not os.path.isfile(output):
        raise Fault(f"{output} exists and is not a file; {cure}")
    if any(os.path.exists(source) and os.path.samefile(source, output) for source in sources):
        raise Fault(f"{output} is a source of this program, and is never overwritten; {cure}")
    if (output.endswith(".pipe") or not was_named) and not is_bundle(output):
        raise Fault(f"{output} exists and is no built program; remove it, or {cure}")


def _run(flags: Flags, path: str, args: list[str]) -> int:
    start_timeout(flags.timeout)
    bundle = read_bundle(path)
    with unpacked(bundle) as folder:
        if bundle.embedded:
            # Where programs for Go Pipe 1.3 look for them.
            os.environ["PIPE_PATH"] = ":".join(filter(None, [folder, os.environ.get("PIPE_PATH")]))
        with runtime_for(replace(flags, file=path), args) as runtime:
            mount(runtime.engine.operator, bundle, folder, path)
            return run_script(runtime, replace(flags, file=bundle.entry))
