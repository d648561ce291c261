"""From a syntax tree to CPython code objects. See docs/compiler.md.

    tree -> survey -> lowering -> Python `ast` -> verify -> compile()

`program` drives this for a file, and `postponed` for a function at its first call. `survey` finds
the names and scopes. `lowering`, `emitter` and `variables` hold the state of one compilation, and
each kind of node has its rule in a module such as `calls`, `loops` or `functions`. `nodes` builds
the Python nodes, and puts a checkpoint into each loop. `optimiser` has further rules for hot code.

The trusted language boundary here is `verify`, the names that `names` lists for it, and
`program._compile`, the only call of CPython's compiler. The rest can give wrong code, or code that
lacks a checkpoint, but no code that reaches Python. `runtime` has the boundary's other half.
"""
