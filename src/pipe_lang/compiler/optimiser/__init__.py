"""Faster code for a function or loop that has run often.

`optimise` lowers the same tree again, with the rules of the `quick_*` modules. They guess from the
`shapes` that variables were seen to hold, and put each shortcut behind a test, beside the general
code. `knowledge`, `narrowing` and `integers` track what is already proved, and `guards` drops the
tests that this makes needless. `intrinsics`, `mutations`, `inlining` and `walks` replace calls.

These rules keep it sound:

- Neither a test nor a shortcut has an effect before its last step, so the general code can always
  start afresh. Every error, and every wait for a future, comes from the general code.
- Nothing is inferred about a variable that a closure or a `defer` assigns, nor about module
  variables within a function. A top-level loop's facts depend on a flag in its module, which an
  `import` clears, as does another run that starts or ends there.
- Each inline builtin tests a flag that every binding of its name clears. Each linked call tests
  that the name still holds the very same function.
- No Pipe loop becomes a single C call, and a builtin that checks the size of its result is inline
  only for small ones. An expression that joins, slices, searches or compares values of any size has
  a checkpoint after `pause`, because CPython lets the watchdog run only at a call or a loop.

Its output passes the verifier like any other, which admits a few more things for it. A borrowed
function such as `list.append` refuses other types or gives a Pipe value. `except Missing` cannot
name its exception. A link can only be called or compared, and the hooks that recompile take only
the number of a part of the program.

It is frozen: it gets fixes, but no new shortcuts. tests/language/test_optimised.py compares plain
and optimised runs of the programs that tests/support/typed_programs.py generates. Set
`TieredCompiler.hot_after` to None for plain code, or to 1 to optimise at once.
"""
