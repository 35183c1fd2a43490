// Templates give what Jinja2 gives as transformers sets it up, or fail. test/crosscheck/jinja.py compares many more.

import { expect, test } from "bun:test";
import { readTemplate } from "../../src/chat/formats/template.ts";

const DATE = new Date(2027, 0, 3, 15, 4, 5);
const render = (source) =>
  readTemplate((name) => (name === "chat_template.jinja" ? Buffer.from(source) : undefined), "model").render(
    new Map([["given", "outer"]]),
    DATE,
  );

const TEXTS = [
  ["{{ 1 < 5 < 3 }} {{ 3 > 2 > 1 }} {{ 1 in [1] in [[1]] }}", "False True True"],
  [
    "{{ 1 ~ 2 * 3 }} {{ 2 ** 3 ** 2 }} {{ -7 // 2 }} {{ -7.5 % 2 }} {{ 2 ** 64 + 1 }}",
    "16 64 -4 0.5 18446744073709551617",
  ],
  [
    "{{ 1e3 }} {{ 1_000 }} {{ 0x1f }} {{ (1,) + (2,) }} {{ [0] * 2 }} {{ range(3) }}",
    "1000.0 1000 31 (1, 2) [0, 0] range(0, 3)",
  ],
  [
    '{{ "%.2f"|format(1.5) }} {{ "%05d|%-4s|%e" % (42, "a", 1234.5) }} {{ "%.0f" % 2.5 }}',
    "1.50 00042|a   |1.234500e+03 2",
  ],
  ["{{ '{:>6.2f}|{!r}|{:,}'.format(3.14159, 'a', 1234567) }}", "  3.14|'a'|1,234,567"],
  [
    "{{ 'abcabc'.find('a', 1) }} {{ '😀ab'.rfind('b', 0, -1) }} {{ 'aaa'.count('a', 1) }} {{ 'abc'.startswith('b', 1) }}",
    "3 -1 2 True",
  ],
  ["{{ 'ab'.replace('', '-') }} {{ 'a\\nb'.splitlines(true) }} {{ '7'.zfill(3) }}", "-a-b- ['a\\n', 'b'] 007"],
  ["{{ strftime_now('%I:%M %p, %-d %b, day %j, week %V of %G') }}", "03:04 PM, 3 Jan, day 003, week 53 of 2026"],
  ["{{ [1, 2.5]|sum }} {{ [{'n': 2}]|sum(attribute='n', start=1) }}", "3.5 3"],
  ["{{ 2.5|round }} {{ 2.675|round(2) }} {{ 2.1|round(0, 'ceil') }} {{ 25|round(-1) }}", "2.0 2.67 3.0 20"],
  ["{{ [{'n': 1}, {'n': 2}]|max(attribute='n') }} {{ '0x1f'|int }} {{ 'ff'|int(base=16) }}", "{'n': 2} 0 255"],
  ["{{ 9 is divisibleby 3 }} {{ 2 is ge(3) }} {{ 'a' is in ['a'] }} {{ {1: 'a'}[1.0] }}", "True False True a"],
  ["{{ 'yes' if []|select else 'no' }} {{ {'a': 1}.keys() }} {{ '<' + 'b'|safe }}", "yes dict_keys(['a']) &lt;b"],
  ["{% raw %}{{ a }}{% if %}{% endraw %}", "{{ a }}{% if %}"],
  ["a\n  {% if true %}\n b\n  {%+ endif +%}\n {# note #}\n c {{- ' {%- x -%} ' }}\n", "a\n b\n  \n c {%- x -%} "],
  ["{{ '\\u00e9\\x41\\d' }}", "éA\\d"],
  ["{% with a = 1 %}{{ a }}{% endwith %}{{ a is defined }}{% set b | upper %}x{% endset %}{{ b }}", "1FalseX"],
  ["{% for a in [1] %}[{{ given }}]{% endfor %}{% set given = 1 %}", "[]"],
  ["{% set ns = namespace(n=0) %}{% for a in 'abc' if ns.n < 2 %}{% set ns.n = ns.n + 1 %}{{ a }}{% endfor %}", "ab"],
  ["{% for a in [[1, [2]]] recursive %}{{ loop(a) if a is iterable else loop.depth }}{% endfor %}", "23"],
];

const FAILURES = [
  ['{{ "a" + none }}', "str + none"],
  ["{{ 'a' + 1 }}", "str + int"],
  ["\n{{ missing.role }}", "missing is undefined (line 2)"],
  ["{{ 'a' + missing }}", "missing is undefined"],
  ["{{ missing|tojson }}", "cannot be written as JSON"],
  ["{{ 1 / 0 }}", "division by zero"],
  ["{{ 1 in 'a1' }}", "a string was expected"],
  ["{{ [1].index(2) }}", "not in the list"],
  ["{{ 'a'.upper(1) }}", "1 arguments are given for 0"],
  ["{{ [1]|select|length }}", "a generator has no length"],
  ["{{ '%s %s' % 'a' }}", "no value for %s"],
  ["{% set a, b = [1, 2, 3] %}", "3 values are unpacked into 2"],
  ["{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}", "too many arguments"],
];

test.each(TEXTS)("%j", (source, text) => expect(render(source)).toBe(text));

test.each(FAILURES)("%j fails, as it does in Jinja2", (source, reason) => expect(() => render(source)).toThrow(reason));

test.each(["{{ 'a b'|wordwrap(1) }}", "{{ 'a'.encode is defined }}", "{{ strftime_now('%Ey') }}", "{{ '%#x' % 1 }}"])(
  "%j fails, where Jinja2 can do more",
  (source) => expect(() => render(source)).toThrow("is not supported"),
);
