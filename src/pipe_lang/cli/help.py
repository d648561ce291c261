"""`pipe help [COMMAND]`, and the page of the manual that holds the same texts."""

from importlib import import_module

from pipe_lang.cli.commands import MODULES, RESERVED, SPELLINGS, advice_on, run_command
from pipe_lang.cli.flags import UsageError
from pipe_lang.cli.output import write

HELP = """\
Pipe: a scripting language in which an AI agent and its sandbox are one program.

Usage:
  pipe [flags] FILE [args]        run a program; also pipe run
  pipe [flags] -c SOURCE [args]   run source text
  pipe [flags]                    start the REPL; also pipe repl
  pipe COMMAND ...                see pipe help COMMAND

Writing programs:
  new            write a starter agent with a tight profile
  test           run *_test.pipe files
  fmt            format source files
  doc            write Markdown from --! comments, or the builtin reference
  ast            print a program's syntax tree
  lsp            serve an editor as its language server
  build          pack a program and its modules into one executable file

The sandbox:
  exec           run any command, such as a coding agent or a build, under a profile
  allow          add what the last pipe exec was refused to its profile
  fragments      list the pieces of profiles that ship with Pipe
  check          list a program's effects and faults without running it
  learn          run a trusted program and write the profile that it needs
  audit          show what a run did, or check its trail
  usage          show each quota's use, by period and caller
  approve        answer the tool call that a run with --resume is waiting on
  gateway        sandbox the MCP servers of a client's configuration
  token          make a bearer token for one of a server's callers
  doctor         report what this machine can enforce on child processes

Modules:
  init           start a module
  validate       check a module's pipe.json
  search         look in the registry
  get            download one module
  install        download the dependencies of pipe.json, and write pipe.lock
  gen-registry   write the registry.json of a folder of modules

Flags that restrict, read from anywhere before a `--`:
  --sandbox-profile NAME   a preset (strict, noexec, isolated, networked) or a .json or .toml
                           file; repeat it to form a chain
  --sandbox                the same as --sandbox-profile strict
  --timeout SECONDS        end the whole run with status 124
  --ai-provider NAME       the model provider to start with

Flags that grant something or write a file, read only before FILE:
  --allow-ai               let --sandbox call models
  --ai-host URL            the provider's origin
  --approve GLOB           approve these tools in advance; repeatable
  --audit-file PATH        keep the audit trail in this file, or one file a run in this folder
  --ledger URL             where quotas are counted: sqlite (the default), or valkey://HOST:PORT.
                           PIPE_LEDGER says the same, and is the place for a password
  --record FILE            write the model requests and tool calls to a new journal
  --replay FILE            take the model's replies from a journal; tools run
  --resume FILE            record, or go on from a journal without repeating its steps
  --status ADDRESS         serve /healthz, /readyz and /metrics there, as in :9464
  --drain SECONDS          how long mcp_serve_sse lets calls finish after SIGTERM (25)
  --unconfined-children    start children even where the kernel cannot confine them

  -h, --help, --version

Go Pipe's spellings, such as -fmt and -test, work too.
"""


def main(words: list[str]) -> int:
    topics = [word for word in words if word not in ("-h", "--help")]
    if not topics or topics[0] == "help":
        write(HELP)
        return 0
    command = SPELLINGS.get(topics[0], topics[0])
    if command not in MODULES and command not in RESERVED:
        raise UsageError(f"there is no command '{command}' ({advice_on(command)})")
    return run_command(command, ["--help"])


def markdown() -> str:
    """docs/reference/commands.md. The general help covers `help` and `run`."""
    sections = [
        "# Commands\n",
        "<!-- Written by `make docs` from the help of each command. Edit that. -->\n",
        "This is what `pipe --help` and `pipe help COMMAND` print. [The command](../cli.md)\n"
        "explains how a command line is read, profile files and exit statuses.\n",
        f"```text\n{HELP}```\n",
    ]
    for command in sorted(MODULES.keys() - {"help", "run"}):
        text = import_module(f"pipe_lang.cli.{MODULES[command]}").HELP
        sections.append(f"## pipe {command}\n\n```text\n{text.rstrip()}\n```\n")
    return "\n".join(sections)
