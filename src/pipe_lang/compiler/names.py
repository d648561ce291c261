"""Every identifier that generated code can hold. A script's own names always get a prefix.

g_NAME    a module variable, or the builtin while the module has not bound that name
c_NAME    what calling `g_NAME` runs, stored with it so that a call needs no test
o_NAME    set once the module has bound a name that a builtin also has
b_NAME    true until then
v1_NAME   a variable of a function or match arm
f1_NAME   a Pipe function
r0        a region: code of one Pipe function that needs a Python function of its own
l1, e1    a function that optimised code expects to call, and what calling it runs
t1, k1    temporaries: for values, and for what is ready to be called
"""

from collections.abc import Mapping
from types import MappingProxyType, NoneType

from pipe_lang.values import Struct

VARIABLE = "g_"
CALLEE = "c_"
OWN = "o_"
INTACT = "b_"
LOCAL = "v"
FUNCTION = "f"
# A region is used as soon as it is defined, so one name serves for all.
REGION = "r0"
LINK = "l"
LINK_CALLEE = "e"
TEMPORARY = "t"
CALLEE_TEMPORARY = "k"

# The parameter that takes a call's surplus arguments.
SURPLUS = "surplus"
# The parameter that takes the `defer`s of a file's top level.
FILE_DEFERS = "file_defers"
# The number of a function that is compiled when it is first called.
POSTPONED = "unit"
# What a variable holds until it is bound.
UNBOUND = "UNBOUND"
# The class of everything that `catch` receives.
CATCHABLE = "Catchable"
# What Python raises for an index, key or field that is not there, or cannot be.
MISSING = "Missing"

# The flag on which the facts of `knowledge` depend, and that of a loop at a module's top level.
TRUSTED = "trusted"
MODULE_TRUSTED = "module_trusted"
# Whether no other run is under way in the module, so that only this code changes its variables.
ALONE = "alone"
# Whether some thread of the runtime is to stop. Code can only test it, and then call `checkpoint`.
STOPPING = "stopping"

# The runtime's `counting` gives no number that is further from zero.
LARGEST_COUNTED = 2**31

FILENAME_PREFIX = "<pipe "

TYPE_NAMES: Mapping[type, str] = MappingProxyType(
    {kind: kind.__name__ for kind in (int, float, str, bool, list, dict, NoneType, Struct)}
)
# These, and `type(...)`, can only be compared with `is`.
TYPES = frozenset({*TYPE_NAMES.values(), "Function", "Future"})

# These give something that is ready to be called.
CALLEE_MAKERS = frozenset({"callee", "stage_callee", "hot_loop", "hot_function"})

# These can only be called. `runtime.support` and `runtime.interpreter` supply them.
RUNTIME_CALLS = CALLEE_MAKERS | {
    *("add", "subtract", "multiply", "divide", "modulo", "power", "concat", "negate"),
    *("equal", "unequal", "less", "at_most", "at_least", "greater_or_call"),
    *("truthy", "settled", "settle_all", "len", "index", "part", "field", "rounds"),
    *("read_bare", "again", "start_stage", "struct_type", "first_ready"),
    *("matches", "stray_jump", "defer", "run_deferred"),
    *("caught", "failure", "failure_text", "repair", "rethrow", "report_test"),
    *("import_map", "import_all", "imported", "extend", "update", "warm", "counting", "next"),
    *("wrap", "entry", "fields_of", "append", "take_last", "magnitude", "root", "floor"),
    *("digits", "is_ascii", "lowercase", "uppercase", "pieces", "stripped", "replaced"),
    *("is_digits", "whole", "listed", "instance", "postponed", "first_call"),
    *("ceiling", "found", "joined", "lacks_futures", "pause", "checkpoint"),
}


def written_name(identifier: str) -> str:
    """The script's own part of a prefixed name."""
    return identifier.partition("_")[2]
