"""Faster code for a function or loop that has run often. See docs/compiler.md.

`optimise` lowers the same tree again, with the rules of the `quick_*` modules. They guess from the
`shapes` that variables were seen to hold, and put each shortcut behind a test, beside the general
code. `knowledge`, `narrowing` and `integers` track what is already proved, and `guards` drops the
tests that this makes needless. `intrinsics`, `mutations`, `inlining` and `walks` replace calls.

It is frozen: it gets fixes, but no new shortcuts. Its output passes the verifier like any other.
"""
