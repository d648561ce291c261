"""Random programs whose variables mostly keep one type, so that they get optimised.

Now and then a value has another type, is a future or sits at the edge of 64 bits, and a name that
optimised code relies on is rebound. See `tiers` for the builtins that they use beyond Pipe's own.
"""

import random
from itertools import product

from support.random_programs import indented

VARIABLES = {
    "int": ["a", "b", "c"],
    "float": ["x", "y"],
    "str": ["s", "t"],
    "list": ["xs"],
    "map": ["m"],
    "struct": ["p"],
    "function": ["h"],
    "buffer": ["q", "r"],
}
SMALL = ["0", "1", "1", "2", "2", "3", "5", "(-1)", "(-3)"]
EDGES = [
    *("9223372036854775807", "9223372036854775806", "(-9223372036854775807 - 1)"),
    *("(-9223372036854775807)", "4611686018427387904", "3037000500", "1073741824"),
    *("(-1073741824)", "9007199254740993", "1103515245"),
]
LITERALS = {
    "int": SMALL * 2 + EDGES,
    "float": [
        *("0.0", "(-0.0)", "1.5", "(-2.5)", "0.25", "3.0", "1e308", "9007199254740992.0"),
        *("(1e308 * 10.0)", "(1e308 * 10.0 * 0.0)", "1e19", "(-1e19)"),
    ],
    "str": ['""', '"k"', '"j"', '"a,B"', '"%s"', '"ßΣİ"'],
    "list": ["[1, 2, 3]", "[]", "[4, later(5), 6.5]", "[7, 9223372036854775807, -2, 0]"],
    "map": ['{k: 1, j: 2, w: "w"}', '{k: later(3), w: ""}', '{j: 0.5, w: "v"}'],
    "struct": ["P(1, 2.5)", "P(-4, 0.0)", "P(7)", "{u: 1, v: 2.0}"],
    "bool": ["true", "false", "nil"],
    "function": ["twice", "twice", "same", "first", "odd", "noted", "(fn v: (v - 1))", "abs"],
    "buffer": ['Q(1, "w")', 'Q(2, "")', '{w: "m"}', 'Q(3, to_bytes("b"))'],
}
STRANGERS = ["nil", "true", "1.5", "2", '"1"', "doomed()", "[]", "len", 'to_bytes("b")']
# `I`, `F`, `S`, `L`, `M`, `P`, `B` and `H` in angle brackets stand for expressions, `K` for an
# index and `W` for a list that is long enough to get a loop of its own.
FORMS = {
    "int": [
        *("(<I> + <I>)", "(<I> - <I>)", "(<I> * <I>)", "(<I> / <I>)", "(<I> % <I>)") * 2,
        *("(<I> * <I> + <I> - <I>)", "((<I> + <I>) % 7)", "(<I> / 2)", "(-<I>)", "(<I> ** 2)"),
        *("(<I> + 1 + <I> + <I> - 2 + <I>)", "len(<L>)", "len(<S>)", "len(<M>)", "<L>[<K>]"),
        *("<M>.k", "<M>[<S>]", "<P>.u", "get(<L>, <K>)", 'get(<M>, "k")', "at(<L>, <K>)"),
        *("abs(<I>)", "min(<I>, <I>)", "max(<I>, <I>)", "floor(<F>)", "bit_and(<I>, <I>)"),
        *("bit_or(<I>, <I>)", "bit_xor(<I>, <I>)", "bit_lshift(<I>, 62)", "bit_rshift(<I>, 3)"),
        *("same(<I>)", "same(<I>)", "twice(<I>)", "note(<I>)", "pop(xs)", "(<I> > twice)"),
        *("(if (<B>)\n(<I>)\nelse (<I>))", "to_num(to_str(<I>))", "sum(<L>)"),
        *("h(<I>)", "h(<I>)", "h(h(<I>))", "first(<I>, <I>)", "mixed(<I>, <I>)", "pair(<I>)[1]"),
        *("size(<M>)", "ceil(<F>)", "index_of(<S>, <S>)", "reduce(<W>, mixed, <I>)"),
        *("reduce(<W>, (fn u e: (<I> + u - e)), <I>)", "reduce(<W>, first, <I>)"),
        *("(<S> > len)", "(<I> > abs)", "(<I> > max(<I>))", "(<I> > mixed(<I>, _))", "(<I> > h)"),
        *("(<I> > to_str > len > min(_, _))", "(<K> > get(<L>, _))", "(<I> > first(<I>) > abs)"),
    ],
    "float": [
        *("(<F> + <F>)", "(<F> - <F>)", "(<F> * <F>)", "(<F> / <F>)", "(<F> * <I>)", "(<I> / <F>)"),
        *("(<F> / <I>)", "(-<F>)", "(<F> ** 2)", "sqrt(<F>)", "sqrt(<I>)", "abs(<F>)", "<P>.v"),
        *("min(<F>, <F>)", "max(<F>, <F>)", "max(<I>, <F>)", "same(<F>)", "(<I> * <I> + <F>)"),
        *("h(<F>)", "area(<P>)", "area(p)"),
    ],
    "str": [
        *("(<S> ++ <S>)[0..6]", "(<S> + <S>)[<K>..5]", "to_str(<I>)", "to_str(<F>)", "<S>[<K>]"),
        *("lower(<S>)", "upper(<S>)", "substring(<S>, <K>, <K>)", "at(<S>, <K>)", "same(<S>)"),
        *('split(<S>, ",")[0]', "to_str(<S>)", "trim(<S>)", 'replace_all(<S>, "k", "j")'),
        *('replace_all(<S>, "", "jk")[0..6]', "replace(<S>, <S>, <S>)[0..6]", 'split(<S>, "")[1]'),
        *("join([<S>, <S>], <S>)[0..6]", 'join(<L>, ",")[0..6]'),
    ],
    "list": [
        *("[<I>, <I>]", "<L>[<K>..]", "slice(<L>, <K>, <K>)", "map(<L>, (fn e: (e + <I>)))"),
        *("map(<W>, (fn e: (e * <I>)))", "map(<W>, <H>)", "filter(<W>, <H>)", "pair(<I>)"),
        *("filter(<W>, (fn e: (e < <I> || <B>)))", "map(<W>, (fn e: [e, <I>]))[0]"),
    ],
    "function": ["same(<H>)"],
    "map": ['{k: <I>, j: <I>, w: "w"}'],
    "struct": ["P(<I>, <F>)"],
    "bool": [
        *[f"(<I> {each} <I>)" for each in ("<", "<=", ">=", "==", "!=")],
        *("(<I> > (<I>))", "(<F> < <F>)", "(<F> == <F>)", "(<I> == <F>)", "(<F> <= <I>)"),
        *("(<S> == <S>)", "(<S> < <S>)", "(<B> && <B>)", "(<B> || <B>)", "(!<B>)", "<L>[<K>]"),
        *("has(<M>, <S>)", "contains(<S>, <S>)", "(<M>[<S>] == nil)", "(<L> == <L>)"),
        *("(<M> != <M>)", "(<B> == <B>)", "is_num(<L>[<K>])", "is_nil(<M>[<S>])", "is_str(<S>)"),
        *("is_list(<L>)", "is_map(<P>)", "odd(<I>)", "within(<I>, <I>)"),
        *("contains([<S>, later(<S>), <S>], <S>)", "contains([<S>, <I>], <S>)"),
    ],
}
STATEMENTS = [
    *("<i>: <I>", "<i>: <I>", "<i> += <I>", "<i> += 1", "<i> -= 1", "<i> *= 3", "<i>: <i>") * 2,
    *("<f>: <F>", "<f> += <F>", "<s>: <S>", "xs: <L>", "m: <M>", "p: <P>", "<i>: <K>"),
    *('s: s ++ "z" ++ <S>[0..2]', "t += to_str(<K>)", 'set m "w" (m.w ++ <S>[0..1])'),
    *("push xs (<I>)", "set xs (<K>) (<I>)", "set m (<S>) (<I>)", "pop xs", "xs: push xs 1"),
    *("note(set(xs, <K>, <I>))", "note(<I>)", "note(<I>)", "note(<F>)", "note(<S>)", "note(<B>)"),
    *("note([a + 1, b - 1, c * 2])", "note([a / 2, b % 3, xs[c]])", "meddle()"),
    *('q: Q (<I>) (q.w ++ "z" ++ <S>[0..2])', "r: q", "note([q, r])"),
    *('set m "w" (m.w + <S>[0..1])', "q: Q 1 (q.w + <S>[0..1])"),
    *('s: (s ++ "z") + <S>[0..2]', 'note(reduce(<W>, (fn u e: (u ++ "," ++ to_str(e))), <S>))'),
    *("xs > push(<I>)", 'm > set("w", (m.w ++ "z"))', "note(<I> > P(<F>))"),
    *("h: <H>", "note(h(<I>))", "note(map(<W>, <H>))", "note(filter(<W>, (fn e: (e > (<I>)))))"),
]
REBINDINGS = [
    *("len: fn v: 1.5", "range: fn v: [0, 1.5, -1]", "push: fn v: 0", "set: fn v: 0", "abs: -1"),
    *("to_str: fn v: 7", "same: fn v: 2.5", "twice: fn: 3", 'split: fn v: "no"', "max: min"),
    *("mixed: first", "odd: later(twice)", "join: fn: 1", "map: filter"),
    *("a: 0.5", 'b: "b"', "c: later(-2)", "xs: {}", "a: 9223372036854775807", "get: fn: true"),
]
# Each is called once, since a function is inlined only after its first call.
HELPERS = """\
same: fn v: v
twice: fn v: v * 2
first: fn u v: u
mixed: fn u v: u * 3 / v + 1
pair: fn v: [v, v + 1]
size: fn v: v.k * v.j
odd: fn v: v % 2 == 1
within: fn u v: u != 0 && v / u < 2
area: fn s: s.u * s.v + s.u
noted: fn v: note v
[same(1), twice(1), first(1, 1), mixed(1, 1), pair(1), size({k: 1, j: 1}), odd(1), within(1, 1)]
"""
# Indexes that may overflow.
_FAR = ["(a + b)", "(c * 4611686018427387904 * 4 + 1)"]
_EXTENDED = {"s": ['s ++ "z"', "s + t"], "t": ['s ++ "y" ++ t[0..1]', "s"]}
_STAGES = ["<i>: <I>", "  > abs", "  > h", "  > max (<I>)", "  > to_str", "  > len"]
_EXTENDED_IN_A_BRANCH = ["s: if <B>", "  <S>", "else", '  s ++ "z" ++ <S>[0..2]']
_KINDS = dict(zip("IFSLMPBHQ", LITERALS, strict=True))
_ALL = [name for names in VARIABLES.values() for name in names]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.strangeness = self.pick([0, 0.01, 0.04])
        self.counters = []

    def chance(self, probability):
        return self.random.random() < probability

    def filled(self, form, depth):
        while (at := next((i for i in range(len(form)) if _is_hole(form, i)), None)) is not None:
            form = form[:at] + self.filling(form[at + 1], depth) + form[at + 3 :]
        return form

    def filling(self, letter, depth):
        if letter == "K":
            return self.pick([*SMALL, *self.counters * 3, "(a % 4)", "(len(xs) - 1)", "c", *_FAR])
        if letter == "W":
            return self.filled(f"[<I>, {'1, 2, 3, -4, ' * 4}<I>, xs[1], <K>]", 0)
        kind = _KINDS[letter.upper()]
        return self.pick(VARIABLES[kind]) if letter.islower() else self.expression(kind, depth)

    def expression(self, kind, depth):
        if self.chance(self.strangeness):
            return self.pick([*STRANGERS, f"later({self.expression(kind, 0)})", "undefined"])
        if depth > 0 and self.chance(0.8 if kind in ("int", "float", "bool") else 0.3):
            return self.filled(self.pick(FORMS[kind]), depth - 1)
        if kind == "bool" or self.chance(0.3):
            return f"({self.pick(LITERALS[kind])})"
        return self.pick(VARIABLES[kind] + (self.counters if kind == "int" else []))

    def block(self, depth, most=3):
        count = self.random.randint(1, most)
        return indented([line for _ in range(count) for line in self.statement(depth)])

    def statement(self, depth):
        if depth > 0 and self.chance(0.4):
            return self.compound(depth - 1)
        if self.counters and self.chance(0.15):
            return [f"if {self.pick(self.counters)} == {self.pick('1234')}", f"  {self.upset()}"]
        line = self.filled(self.pick(STATEMENTS), self.pick([1, 1, 2, 3]))
        return _caught([line]) if self.chance(0.6) else [line]

    def upset(self):
        name = self.pick(_ALL)
        return self.pick(
            [
                *("break", "continue", "continue", self.filled("return <I>", 1)),
                *(f"{name}: {self.pick(STRANGERS)}", f"{name}: later({name})"),
                *[f"{self.pick('abc')}: {self.pick(EDGES + STRANGERS)}"] * 2,
                *(f"rerun(`{self.pick(REBINDINGS)}`)", self.pick(REBINDINGS), 'import "rebinds"'),
            ]
        )

    def compound(self, depth):
        def body():
            return self.block(depth)

        name, other = self.pick("abc"), self.pick([*"abc", "0", "2", EDGES[0], *self.counters])
        order = self.pick(["<", "<=", ">", ">="])
        edgy = indented([f"note([{name} + 1, {name} - 1, {name} % 2, {name} / 2])"])
        forms = [
            *[lambda: self.loop(depth)] * 3,
            lambda: [self.filled("if <B>", 2), *body()],
            lambda: [self.filled("if <B>", 1), *body(), "else", *body()],
            *[lambda: [f"if {name} {order} {other}", *edgy, *body(), "else", *edgy]] * 2,
            lambda: ["try", *body(), self.filled("  1 / <K>", 0), "catch e", "  note(e)", *body()],
            lambda: ["if true", f"  defer if true\n{'  ' * 40}{name}: 0.5", *body()],
            lambda: [self.filled(each, 1) for each in _STAGES],
            lambda: [self.filled(each, 1) for each in _EXTENDED_IN_A_BRANCH],
            lambda: [f"meddle: fn\n{'  ' * 40}{name}: {self.pick([*STRANGERS, *SMALL])}"],
            lambda: [
                self.filled(f"match {self.pick(['<K>', '[<I>, <I>]', '<S>', '<M>'])}", 1),
                *indented([f"| {self.pick(['1', 'b', 't', '[a, e]', '{k: c}'])} -> if true"]),
                *indented(body()),
                self.filled("  | e: _ if <B> -> note((fn: e)())", 0),
            ],
        ]
        return self.pick(forms)()

    def loop(self, depth):
        i = f"i{len(self.counters)}"
        header = self.pick(
            [
                *[[f"for {i} in (range {each})"] for each in ("6", "1 6", "4 (-2) (-1)", "(-2) 4")],
                [f"for {i} in (range (c % 3) 5)"],
                [f"for {i} in (range {self.pick(['5.5', 'later(5)', '0 5 0', '60000000'])})"],
                [f"for {i} in (range 9223372036854775803 9223372036854775807)"],
                [f"for {i} in [0, 1, 2, 3, {self.pick([*STRANGERS, *EDGES])}, 4]"],
                [f"for {i} in xs[0..6]"],
                [f"for {i}: 0; {i} < 6; {i} += 1"],
                [f"for {i}: 5; {i} >= -1; {i} -= 1"],
                [f"for {i}: 9223372036854775804; {i} != -9223372036854775806; {i} += 1"],
                [f"{i}: 6", self.filled(f"while {i} >= 0 && (<B> || {i} > 1)", 1), f"  {i} -= 1"],
                [f"for {i}: 0; {i} < 6 && c < {EDGES[0]} && {i} != b; {i} += 1"],
                [f"{i}: 0", f"while {i} < 6", f"  {i} += 1"],
            ]
        )
        self.counters.append(i)
        body = self.block(depth, 4)
        self.counters.pop()
        return [*header, *body]

    def start(self):
        return [
            f"{name}: {self.pick(LITERALS[kind])}"
            for kind, names in VARIABLES.items()
            for name in names
        ]


def _is_hole(form, at):
    return form[at] == "<" and form[at + 1].isalpha() and form[at + 2] == ">"


def _caught(lines):
    return ["try", *indented(lines), "catch e", "  note(e)"]


def typed_program(seed):
    """The sources of several runs in one module, and that of the module `rebinds`."""
    generator = Generator(seed)
    everything, parameters = f"note([{', '.join(_ALL)}])", " ".join(_ALL)
    lines = ["struct P: u, v", "struct Q: n, w", *HELPERS.splitlines(), "meddle: fn: 0"]
    lines += generator.start()
    if seed % 3 == 0:
        lines += [*generator.loop(2), everything]
        calls = [*generator.loop(1), everything]
    else:
        body = generator.loop(2) if seed % 3 == 1 else [each[2:] for each in generator.block(2, 5)]
        passed = [generator.pick([each, *_EXTENDED.get(each, [])]) for each in _ALL]
        again = f"f(n - 1, {', '.join(passed)})"
        ending = ["if n > 0", f"  {generator.pick([again, f'[{again}]', everything])}"]
        lines += [f"fn f n {parameters}", *indented(["meddle: fn: 0", *body, everything, *ending])]
        arguments = [
            generator.expression(kind, 0) for kind, names in VARIABLES.items() for _ in names
        ]
        call = f"note(f(round % 2, {', '.join(arguments)}))"
        upset = ["if round == 2", f"  {generator.pick(_ALL)}: {generator.pick(STRANGERS)}"]
        calls = ["for round in [0, 1, 2, 3]", *indented([*_caught([call]), *upset])]
        lines += calls
    later = [generator.pick(REBINDINGS), *generator.start(), *calls]
    return ["\n".join(lines), "\n".join(later)], generator.pick(REBINDINGS[:-6])


# Each gives `a` the value `V` in a way that optimised code could overlook.
_UPSETS = [
    ["a: V"],
    ["a: V", "continue"],
    ["try", "  a: V", "  1 / 0", "catch", "  note(a * 2)"],
    ["for j in [1]", "  a: V", "  break"],
    ["for a in [V]", "  0"],
    ["defer if true", "  a: V", "a: 1"],
    ["change: fn", "  a: V", "a: 1", "change()"],
    ["rerun(`a: V`)"],
    ["rerun(`range: fn: [V]`)"],
    ['import "rebinds"'],
]


def upset_programs():
    """Loops in which an integer stops being one, or a small one. Laid out as `typed_program`."""
    uses = ["note([a * 2, a - 2, xs[a]])", "for j in (range 1)", "  note(j * 2)"]
    for upset, value, in_function in product(_UPSETS, ["true", f"({EDGES[2]})", "(-1)"], [0, 1]):
        body = [*_caught(uses), "if i == 2", *indented(upset), *_caught(uses), "a: i + 1"]
        lines = ["xs: [1, 2]", "a: 0", "for i in [0, 1, 2, 3]", *indented(body)]
        source = "\n".join(["fn f", *indented(lines), "f()"] if in_function else lines)
        yield [source.replace("V", value)], f"a: {value}"
