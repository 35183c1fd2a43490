"""Compares our Jinja with Jinja2, as transformers sets it up, on generated templates.

usage: jinja.py [COUNT [SEED]]
Where Jinja2 gives a text, ours must give the same or fail, and it may fail only seldom. Where Jinja2 fails, ours must fail.
"""

import collections
import copy
import datetime
import json
import pathlib
import random
import re
import subprocess
import sys
import types
import warnings

from transformers.utils import chat_template_utils

MOST_REFUSED = 0.02
VARIABLES = {
    "s": " Hello, wörld 😀\n it's <b> \"x\" ",
    "n": 3,
    "f": 2.675,
    "z": None,
    "xs": [3, 1, 2, 1],
    "ws": ["b", "A", "a", "C c"],
    "d": {"b": 1, "a": "x", "items": [1], "10": None, "pop": 2.0},
    "ms": [{"role": "user", "n": 2, "content": "Hi"}, {"role": "Tool", "n": 1, "content": None}, {"role": "user", "n": 2.5, "k": {"v": [1]}}],
    "x": "outer",
}
TEXTS = ["", " ", "a", "b", "l", ",", "ab", "a b  c", "a,b,,c", "aaa", " \t a\n", "A\r\nb\x0bc\n\nd", "it's a-b (c)", "<&>", "é😀ß", "ΟΔΟΣ Σ", "ﬁn İ", "\x1c\x85\xa0\ufeff"]
TEXTS += ["12", "-7", " 1_0 ", "1.5", "1e3", "0x1f", "0b1", ".5", "role", "n", "k.v.0", "the quick brown fox jumps"]
LITERALS = {
    "str": [*map(repr, TEXTS), "s", "x", "ms[0].role", r"'\x41\u00e9\101\q\é'", "'a' \"b\"", "'}} %}'", "'a\nb'"],
    "int": ["0", "1", "2", "3", "5", "10", "-1", "-2", "-7", "n", "255", "1_000", "0x1F", "true"],
    "float": ["0.0", "-0.0", "0.5", "1.5", "2.5", "-2.5", "0.1", "0.125", "1.0", "f", "1e16", "1.5e-7", "123456.789", "99.995", "12345678901234567890"],
    "bool": ["true", "false", "True"],
    "list": ["[]", "xs", "ws", "ms", "[1, 2.5, true]", "['a', 'B',]", "(1, 2)", "()", "('a',)", "[[2, 1], [1, 3]]", "[none, 0, '']", "range(4)", "d.items()", "d.keys()", "d.values()"],
    "dict": ["{}", "d", "ms[0]", "ms[2]", "{1: 'a', 1.0: 'b', none: 2}", "{'b': {'c': 1}, 'A': 2}", "{(1, 2): 3}"],
    "other": ["none", "z", "missing", "d.missing", "xs[9]", "namespace(a=1)"],
}
# In these forms, $kind is an expression of that kind, or now and then of any other, and «...» may be left out.
FORMS = {
    "str": """$str + $str;$any ~ $any;$str * $small;$small * $str;$str[$int];$str[«$int»:«$int»«:$int»];$str|upper;$any|lower;$str|title;$str|capitalize
        $any|string;$any|trim«($str)»;$str|center($small);$any|replace($str, $any«, $int»);$str|indent«($small«, $bool«, $bool»»)»;$str|indent($str, blank=$bool)
        $str|truncate($small«, $bool«, $str«, $small»»»);$list|join«($str)»;ms|join($str, attribute=$path);$any|tojson;$any|safe;$any|e;$str|forceescape;$str|reverse
        $any|tojson(«indent=$small, »«sort_keys=$bool, »«ensure_ascii=$bool, »«separators=(',', ':')»);$any|tojson($bool«, $str»);$str|first;$str|last
        $str.upper();$str.lower();$str.title();$str.capitalize();$str.swapcase();$str.strip(«$str»);$str.lstrip(«$str»);$str.rstrip(«$str»);$str.removeprefix($str)
        $str.removesuffix($str);$str.replace($str, $str«, $int»);$str.join($list);$str.ljust($small«, $str»);$str.rjust($small«, '*'»);$str.center($small«, '*'»);$str.zfill($small)
        '$percent' % $any;'$percent' % $number;'$percent $percent' % ($number, $any);'$percent'|format($number);'%(a)s %%'|format(a=$any);'%(b)5.1f' % $dict;$str % $any
        '{$spec}'.format($any);'{$spec}'.format($number);'{} {!r}{{}}'.format($any, $any);'{1}{0}{k}'.format($any, $any«, k=$any»);strftime_now('$date $date')""",
    "int": """$int + $int;$int - $int;$int * $int;$int // $int;$int % $int;$int ** $small;-$int;+$int;$any|length;$list|count;$any|int;$str|int($any«, 16»);$str|int(base=2);$int|abs
        $list|sum«(start=$number)»;ms|sum(attribute=$path);$str|wordcount;$int|round«($int)»;$str.find($str«, $int«, $int»»);$str.rfind($str«, $int«, $int»»)
        $str.index($str«, $int»);$str.rindex($str);$str.count($str«, $int«, $int»»);$list.index($any«, $int»);$list.count($any)""",
    "float": """$number + $float;$float - $number;$number * $float;$number / $number;$float // $number;$number % $float;$number ** $small;-$float;$any|float«($any)»;$float|abs
        $float|round«($small)»;$number|round($small, 'ceil');$number|round(«$small, »method='floor');$float|round(none)""",
    "bool": """$any == $any;$any != $any;$number $order $number« $order $number»;$str $order $str;$list $order $list;$any in $list;$str in $str;$any not in $dict;not $any
        $any is «not »$test;$number is $relation $number;$any is $relation($any);$any is in $list;$int is divisibleby $int;$any is sameas $bool;$any is sameas none
        $str.startswith($str«, $int«, $int»»);$str.endswith($str«, $int«, $int»»);$str.endswith(($str, $str));$str.$predicate();$any.$attribute is defined""",
    "list": """[$any, $any];($any, $any);$list + $list;$list * $small;$list[«$int»:«$int»«:$int»];$any|list;$list|reverse«|list»;$list|sort«($bool«, $bool»)»;ms|sort(attribute=$path«, reverse=$bool»)
        ms|sort(attribute='role,n');$dict|dictsort«($bool«, 'value'«, $bool»»)»;$dict|items«|list»;$list|unique«($bool)»|list;ms|unique(attribute=$path)|list;$list|batch($small«, $any»)|list
        $list|slice($small«, $any»)|list;ms|groupby($path«, default=$any»);ms|groupby('role')|map(attribute='list')|list;$list|select«('$test')»«|list»;$list|reject('$relation', $any)|list
        ms|selectattr($path«, '$test'»)«|list»;ms|rejectattr($path, '$order', $any)|list;$list|map('$filter')«|list»;ms|map(attribute=$path«, default=$any»)|list;$list|map('replace', $str, $str)|list
        $str.split(«$str«, $int»»);$str.rsplit(«$str«, $int»»);$str.split(maxsplit=$int);$str.rsplit(none, $int);$str.splitlines(«$bool»);$str.partition($str);$str.rpartition($str)
        range($small«, $small«, $small»»)«|list»;$dict.items()«|list»;$dict.keys();$dict.values()""",
    "dict": "{$any: $any, $str: $any};dict(«$dict, »a=$any);dict($list);dict(**$dict);$dict.copy()",
    "other": """$any if $any« else $any»;$any and $any;$any or $any;$any|default«($any«, $bool»)»;$any|d(boolean=true);$list[$int];$any[$any];$any.$attribute;$any['$attribute'];$list.0
        $dict.get($any«, $any»);$list|first;$list|last;$list|min«($bool)»;$list|max;ms|max(attribute=$path);$any|attr('$attribute');$any|$filter«($any«, $any»)»;$any|$filter(k=1)
        $str.$attribute(«$any«, $any»»);$any $operator $any« $operator $any»;range(*$list)""",
}
WORDS = {
    "small": "0 1 2 3 4 7 12 -1 n".split(),
    "order": "< <= > >= == !=".split(),
    "operator": "+ - * / // % ~ and or in < ==".split(),
    "relation": "eq ne lt le gt ge equalto lessthan greaterthan".split(),
    "test": "defined undefined none true false boolean integer float number string mapping iterable sequence callable odd even lower upper escaped".split(),
    "predicate": "isdigit isdecimal isalpha isalnum isascii isspace islower isupper".split(),
    "attribute": "a b role items keys get pop append update index count upper split find strip replace join format startswith length type _x".split(),
    "path": ["'role'", "'n'", "'content'", "'k.v'", "'missing'", "0"],
    "filter": "abs batch capitalize center default dictsort first float format indent int items join last length list lower max min replace reverse round safe sort string sum title tojson trim truncate unique upper nonesuch".split(),
    "percent": ["%«-»«+»«0»«8»«.2»" + type for type in "srdixXofeEg"] + ["%.0f", "% d", "%.10g", "%.20f", "%"],
    "spec": [":«*»«>»«+»«8»«.2»«f»", ":«^»«9»«.3»«s»", ":«0»«7»«,»«d»", ":«<»«6»«x»", ":«=»«+»«9»«.1»%", ":«_».«1»0g", ":«012»«.0»e", "!s:>5", "!r", "0", ":b"],
    "date": ["%«-»" + field for field in "YymdHIMSjBbAa"] + ["%" + field for field in "CeklsuwUWVGpPfzZnt%cDxFTXRrh"] + ["%_d", "%^b", "%0e"],
    "name": ["x", "y", "n"],
    "state": "index index0 revindex revindex0 first last length depth previtem nextitem cycle(1,2) changed(x)".split(),
    "gap": ["", "", "", " ", "\n", "  \n  ", "\n\n", "\t", "a", " b\n ", "\r\n", "\xa0", "{", "#"],
}
# Here ‹ and › are a tag's delimiters, which get signs and white space around them at random.
STATEMENTS = """{{«-» $any «-»}};{{ $name }};{{«+» $name«, $name» }};{#«-»«+» note «-»#};‹raw›{{ x }}$gap‹endraw›;‹set $name = $any›;‹set $name = $name ~ 1›;‹set x, y = $list›
    ‹set ns.a = ns.a ~ $name›{{ ns.a }};‹set $name« | upper»›$body‹endset›;‹if $any›$body«‹elif $any›$body»«‹else›$body»‹endif›;‹filter upper« | trim»›$body‹endfilter›
    ‹for $name in $list« if $any»›$body«{{ loop.$state }}»«‹if $bool›‹break›‹endif›»«‹if $bool›‹continue›‹endif›»$body«‹else›$body»‹endfor›;‹for x, y in $dict|items›$body‹endfor›
    ‹for x in xs if ns.a|length < 3›‹set ns.a = ns.a ~ x›{{ loop.$state }}‹endfor›;‹for x in [[1, [2]], 3] recursive›{{ loop(x) if x is iterable else loop.depth }}$body‹endfor›
    ‹with« $name = $any»›$body‹endwith›;‹generation›$body‹endgeneration›;‹macro m(x«, y=$name»)›$body«{{ varargs }}»«{{ kwargs }}»‹endmacro›$body{{ m(«$any, »«$any, »«y=$any») }}
    ‹macro c()›$body{{ caller(«1») }}‹endmacro›‹call«(y)» c()›$body‹endcall›;‹set g = $list|select›{{ g|first }}{{ g|list }}{{ g|list }};‹set j = joiner()›{{ j() }}{{ j() }}"""


def forms(text):
    return re.split(r";|\n\s*", text)


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def fill(self, form, depth):
        while "«" in form:
            form = re.sub("«([^«»]*)»", lambda part: self.random.choice(["", part[1]]), form)
        form = re.sub("‹", lambda _: "$gap{%" + self.random.choice(["", "", "-", "+"]) + " ", form)
        form = re.sub("›", lambda _: " " + self.random.choice(["", "", "-", "+"]) + "%}$gap", form)
        return re.sub(r"\$([a-z]+)", lambda hole: self.make(hole[1], depth), form)

    def make(self, kind, depth):
        choice, chance = self.random.choice, self.random.random
        if kind in WORDS:
            return self.fill(choice(WORDS[kind]), depth)
        if kind == "body":
            return "".join(self.fill(choice(forms(STATEMENTS)), depth - 1) for _ in range(choice([1, 2]))) if depth > 0 else self.fill("$gap{{ $name }}$gap", 0)
        if kind == "any" or chance() < 0.04:
            kind = choice(list(LITERALS))
        if kind == "number":
            kind = choice(["int", "float"])
        if depth <= 0 or chance() < 0.25:
            return choice(LITERALS[kind])
        inner = self.fill(choice(forms(FORMS[kind])), depth - 1)
        # Leaving out the brackets tests the precedence.
        return inner if chance() < 0.25 else f"({inner})"

    def template(self):
        if self.random.random() < 0.25:
            return "{% set ns = namespace(a='') %}" + self.make("body", self.random.choice([1, 2])) + self.fill("{{ $name }}$gap", 0)
        kind = self.random.choice(["str", "str", "list", *FORMS])
        return "{{ [" + self.fill(self.random.choice(forms(FORMS[kind])), self.random.choice([0, 0, 1, 2])) + "] }}"

    def date(self):
        return datetime.datetime(2020, 1, 1) + datetime.timedelta(milliseconds=self.random.randrange(4 * 10**11))


def reference(source, date):
    """None if Jinja2 fails."""
    chat_template_utils.datetime = types.SimpleNamespace(now=lambda: date)
    try:
        # The indent filter appends to a list before it fails on it.
        return chat_template_utils._compile_jinja_template(source).render(**copy.deepcopy(VARIABLES))
    except Exception:
        return None


def main(count="20000", seed="1"):
    warnings.simplefilter("ignore")
    generator = Generator(int(seed))
    made = {generator.template(): generator.date() for _ in range(int(count))}
    cases = [dict(source=source, variables=VARIABLES, date=date.isoformat()) for source, date in made.items()]
    command = ["bun", pathlib.Path(__file__).with_name("render.ts")]
    results = json.loads(subprocess.run(command, input=json.dumps(cases).encode(), stdout=subprocess.PIPE, check=True).stdout)
    wrong, refused, equal, failing = [], collections.Counter(), 0, 0
    for (source, date), result in zip(made.items(), results, strict=True):
        expected, found = reference(source, date), result.get("text")
        if found == expected:
            equal, failing = equal + (found is not None), failing + (found is None)
        elif found is not None:
            wrong.append(f"{source!r} gives {found!r}, not {expected!r}")
        # No text can equal one that has an object's address.
        elif " at 0x" not in expected.lower():
            refused[re.sub(r"^.*failed: | \(line \d+\)$", "", result["error"])] += 1
    print(*sorted(wrong, key=len)[:30], sep="\n")
    print(f"{len(made)} templates: {equal} texts match, {len(wrong)} differ, both sides fail on {failing}, and only ours on {refused.total()}")
    print(*(f"{times:6} {reason}" for reason, times in refused.most_common(8)), sep="\n")
    sys.exit(len(wrong) > 0 or equal < len(made) / 2 or refused.total() > MOST_REFUSED * equal)


if __name__ == "__main__":
    main(*sys.argv[1:])
