"""From a syntax tree to CPython code objects.

    tree -> survey -> lowering -> Python `ast` -> verify -> compile()

`program` drives this for a file, and `postponed` for a function at its first call. `survey` finds
the names and scopes. `lowering`, `emitter` and `variables` hold the state of one compilation, and
each kind of node has its rule in a module such as `calls`, `loops` or `functions`. `nodes` builds
the Python nodes, and puts a checkpoint into each loop. `optimiser` has further rules for hot code.

Code goes through three stages, all with the same rules and all through the verifier:

- On loading, a file's top level is compiled. Its functions get a stub, unless they are very large.
- At its first call, a function gets plain code, in which each operator calls the runtime. That code
  counts calls and loop rounds, and now and then notes which types its variables hold.
- When a count reaches `HOT_AFTER`, the function or loop is compiled once more, for those types. A
  function keeps its identity, and a loop changes over between two rounds.

Each function and each round of a loop begins with `if stopping: checkpoint()`, so that it can be
cancelled. `stopping` is the runtime's set of cancelled threads, and code can only test its truth.

The trusted language boundary here is `verify`, the names that `names` lists for it, and
`program._compile`, the only call of CPython's compiler. The rest can give wrong code, or code that
lacks a checkpoint, but no code that reaches Python. `runtime` has the boundary's other half.
"""
