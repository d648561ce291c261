"""What compiled code runs on: operators, calls, tasks, modules and the builtins' registry.

`interpreter` compiles a module and runs it in a `namespace`, whose globals hold the table from
`support` and no Python builtins. A builtin is declared once (`declaration`, `signature`), and
`registry` binds it behind the checks in `arguments`. `failures` and `hints` turn what was raised
into the error that a program sees. `tiering` compiles more as the program runs. The parts with
state are services of the runtime's `context`.

The trusted language boundary is the verifier (see `compiler`) and all that compiled code can call,
which must hand it only Pipe values:

- `support` and `namespace`, which decide what it can name
- `access`, `arithmetic`, `calls`, `shortcuts`, `channels` and `tasks`, which do its work
- `interpreter`, `imports`, `tiering` and `registry`, which hand it code and builtins
- `failures`, which keeps Python's exceptions from it
- `values.kinds` and `cancellation`, outside this package
"""
