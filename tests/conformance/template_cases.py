"""Small templates, and conversations for real ones. Their right answers come from transformers."""

from typing import Any

VARIABLES: dict[str, Any] = {
    "s": " h\u00e9llo, w\u00f6rld \U0001f600\u3000",
    "odd": "a'b\"c\\\n\t\x00\x7f\x08\u00a0\u2028\u200b\U000e0001<&>",
    "n": 7,
    "big": 2**64 - 1,
    "nothing": None,
    "xs": [3, 1, 2],
    "d": {"z": 1, "a": [1, 2.0, {}], "items": "x", "B": None, "e": []},
    "wide": {f"k{i}": i for i in range(100)},
    "people": [
        {"name": "bo", "age": 3, "pet": {"kind": "cat"}},
        {"name": "Al", "age": 5},
        {"name": "al", "age": 3, "pet": {"kind": "dog"}},
    ],
}

# One expression a line.
EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 / 2, 7 // 2, -7 // 2, 7 % -3, -7 % 3, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, -2 ** 2, 7.5 // 2, -7.5 % 2
true + true, -true, +n, - - n, 1 == 1.0, true == 1, 0x1f, 0o17, 0b11, 1_000, 1_0.5, 1e3, 2E-2, big, -0.0
1e16, 1e15, 0.0001, 0.00001, 1.5e300, 0.1 + 0.2, 1 / 3, 100.0, 123456789.123456789, 5e-324, 1.7976931348623157e308
1 < n < 10, 1 < n < 3, 'a' < 'b', 'B' >= 'a', [1, 2] < [1, 3], (1, 2) <= (1,), [1] == (1,), {'a': 1} == {'a': 1.0}
0 or '' or [], 1 and 'x', not 0, not 1 in xs, 4 not in xs, 'z' in d, '' in s, 1 in missing, 1 if 0 else 2 if 0 else 3
1 ~ 2 * 3 ~ none ~ missing ~ xs, 'ab' * 2, 2 * [0], 'a' * -1, xs + [4], (1,) + (2,), 'a' 'b', (), (1)
[1 if false], missing, missing == missing, missing != none, missing | length, missing | list, missing | string
'\x41\u00e9\U0001F600\101\q\'\a', "\"", '}}', {'a': {'b': 1}}
s[1], s[-2], s[2:5], s[::-1], s[-3:], s[:-20], s[5:2], s[::3], s[8:1:-2], s | length, s[99] is defined
xs[::-1], xs[1:], xs[-9:9], xs[none:2], xs[2:0:-1], xs.0, people.0.name, xs[true], xs['a'] is defined, (1, 2)[1:]
odd, [odd, s, "it's", 'say "x"'], d, nothing.x, n.x, nothing[0]
d['items'], d.items() | list, d.keys() | list, d.values() | list, d.get('q'), d.get('q', 1), d.get('B', 1), d.copy()
people[0]['items'] is callable, wide.k99, wide['k17'], 'k100' in wide, wide | length, {1: 'a', 1.0: 'b', true: 'c'}
s.strip(), s.lstrip(), s.rstrip(), 'xxay'.lstrip('x').split('a') | last, 'abcba'.strip('ab'), s.strip(''), s | trim
s.split(), s.split(none, 1), s.split('l'), s.split('l', 1), ''.split(), ''.split(','), 'a,b,'.split(sep=',')
s.rsplit('l', 1), s.rsplit(none, 1), 'aaa'.rsplit('aa'), 'a\r\nb\rc\n\nd\u2028'.splitlines()
'a\r\nb'.splitlines(true)
s.startswith(' h'), s.startswith(('x', ' ')), s.endswith('x'), s.startswith('h', 1), ''.endswith(''), s.count('l')
s.find('l'), s.rfind('l'), s.find('q'), s.find('l', 5), s.index('w'), s.find('l', -6, -1), s.count(''), ''.find('')
s.replace('l', 'LL'), s.replace('l', '', 2), 'ab'.replace('', '-'), ''.replace('', 'x'), 121 | replace(1, 3)
'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.partition('='), 'a'.rpartition('='), 'ab'.removeprefix('a')
'ab'.removesuffix('b'), 'ab'.center(5), 'a'.center(4, '*'), 'a'.ljust(3), 'a'.rjust(3, '0'), 'a' | center(6)
s.upper(), 'Stra\u00dfe \ufb01n'.upper(), '\u039f\u03a3 \u03a3\u0130'.lower(), 'aB cD'.capitalize(), nothing | upper
"it's a-b_c 1x".title(), "it's a-b_c (x" | title, '\u01c6a \u00dfb'.title(), 'ABC' | lower, 'ab' | capitalize
'12'.isdigit(), ''.isdigit(), 'a\u00e9'.isalpha(), 'a1'.isalnum(), ' \n'.isspace(), 'a1'.islower(), '1'.isupper()
'-'.join(['a', 'b']), '-'.join('abc'), ''.join(d), xs | join, xs | join(', '), people | join('/', attribute='name')
'%s|%5s|%-5s|%.2s|%r|%d|%03d|%.2f|%f|%%' % ('a', 'b', 'c', 'def', 'g', 1, -2, 2.675, 1), '%s' % xs, '%(z)s' % d
'%s-%s' | format(1, 2), '%(a)s' | format(a=1), '{} {} {{}}'.format(1, 'a'), '{1}{0}{k}'.format(1, 2, k=xs)
'{:3}|{:3}|{:03d}|{:.1f}|{:5}'.format('a', 1, 2, 2.25, 1.5)
'a\n\nb\n' | indent, 'a\nb' | indent(2, true), 'a\n\nb' | indent('>', blank=true), '' | indent(first=true)
{'z': '<\u00f1>', 'a': [1, 2.0]} | tojson, d | tojson(indent=2), d | tojson(indent=0), d | tojson(indent='\t')
odd | tojson, (odd ~ s) | tojson(ensure_ascii=true), d | tojson(separators=(',', ':'), sort_keys=true), s | tojson(2)
{1: 2, none: true, 1.5: (1,), false: 0} | tojson, big | tojson, nothing | tojson, 1e100 | tojson
(odd | e) ~ '', ('<' + ('<' | safe) + '>') ~ '', ('<' | safe) ~ '<', ('<' | safe | e) ~ ''
(' <' | safe | trim + '<') ~ ''
missing | default('x'), nothing | default('x'), '' | default('x', true), missing | d, 0 | default(1, boolean=true)
'12' | int, ' 1.9 ' | int, 'x' | int, 'x' | int(5), -2.7 | int, 'ff' | int(base=16), nothing | int, true | int
'1.5' | float, 'x' | float, 3 | float, -3 | abs, -1.5 | abs, 2.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil')
xs | first, xs | last, [] | first, s | first, d | first, xs | reverse | list, s | reverse, s | list, d | list
xs | sort, xs | sort(reverse=true), ['b', 'A', 'a', 'B'] | sort, ['b', 'A', 'a', 'B'] | sort(case_sensitive=true)
people | sort(attribute='age', reverse=true) | map(attribute='name') | list, d | dictsort, d | dictsort(true)
{'a': 2, 'b': 1} | dictsort(by='value'), d | items | list, missing | items | list, wide | sort | reverse | list
xs | sum, people | sum(attribute='age'), [[1], [2]] | sum(start=[]), xs | min, xs | max, people | max(attribute='age')
['a', 'A', 'b', 1, 1.0] | unique | list, people | unique(attribute='age') | list, xs.index(1), xs.count(3)
xs | map('string') | list, ['a '] | map('trim') | map('replace', 'a', 'b') | list, nothing | map('trim') | list
people | map(attribute='pet', default='-') | list, people | selectattr('pet') | map(attribute='pet.kind') | list
xs | select('odd') | list, xs | reject('>', 1) | list, [0, 1] | select | list, xs | select('in', [1, 2]) | list
people | rejectattr('pet', 'defined') | list, people | selectattr('age', 'equalto', 3) | list, 1 if [] | select else 0
range(3) | list, range(1, 9, 3) | list, range(3, -1, -1) | list, range(3, 1) | list, range(5)[-1]
range(4)[::-1] | list
dict(a=1), dict(d, z=2), dict([('a', 1)]), dict(**{'a': 1}), range(*[1, 3]) | list, namespace(a=1).a
n is odd, n is even, n is divisibleby 7, n is ge(7), n is not lt 3, 'a' is lower, 'A' is upper, 1 is in xs
false is sameas false, 0 is sameas false, xs is sameas xs, 1 is true, true is true, 0 is false, n is ne 7
strftime_now('%Y') | length, strftime_now is defined, xs.append is defined, true | round, 3 | round(1)
""".strip().split("\n")

BAD_EXPRESSIONS = r"""
missing.x
missing[0]
missing[1:]
missing + 1
missing()
missing | tojson
missing | int
'a' + 1
'a' + nothing
xs + (1,)
1 / 0
1 % 0
1 < 'a'
-'a'
1 in 'a'
1 in nothing
nothing | length
nothing | list
nothing[1:]
xs[::0]
xs | select | length
xs | items | list
xs.append(1)
d.update({})
d.pop('z')
d.items() | tojson
s.split('')
s.index('q')
s.strip(1)
s | trim(1, 2)
s | trim(wobble=1)
s | wobble
s is wobble
n is equalto
n is divisibleby
','.join(xs)
'%s %s' % (1,)
'%s' % (1, 2)
'{'.format()
{[]: 1}
range(100001)
raise_exception('no')
1 +
(1
[1 2]
'\xZ'
1 $ 2
""".strip().split("\n")

TYPE_TESTS = ["defined", "undefined", "none", "boolean", "integer", "float", "number", "string"]
TYPE_TESTS += ["mapping", "sequence", "iterable", "callable"]
TYPED_VALUES = "[missing, none, true, 1, 1.5, 'a', [], (), {}, range(1), d.keys(), xs | select, namespace(), range]"

STATEMENTS = [
    *(f"{{% for v in {TYPED_VALUES} %}}{{{{ v is {test} }}}} {{% endfor %}}" for test in TYPE_TESTS),
    "{% for x in xs %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last }}{% endfor %}",
    "{% for x in xs if x > 1 %}{{ loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b') }}{% endfor %}",
    "{% for p in people %}{{ loop.changed(p.name | lower) }}{% endfor %}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for x in missing %}a{% endfor %}{% for c in s %}{{ c }}.{% endfor %}",
    "{% for x in xs %}{% if x == 3 %}{% continue %}{% endif %}{{ x }}{% break %}{% else %}else{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c, b, a }}{% endfor %}{% set a, b = 1, 2 %}{{ b, a }}",
    "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else x ~ '@' ~ loop.depth }}{% endfor %}",
    "{% for a in xs %}{% for b in xs if b < loop.index %}{{ loop.index }}{% endfor %}{{ loop.index }} {% endfor %}",
    "{% set f = namespace(done=false) %}{% for x in xs if not f.done %}{{ x }}{% set f.done = x == 1 %}{% endfor %}",
    "{% set a = 0 %}{% for x in xs %}{{ a }}{% set a = a + x %}{{ a }}{% endfor %}{{ a }}{{ x }}",
    "{% for x in xs %}{% if x == 3 %}{% set a = 1 %}{% endif %}{{ a is defined }}{% endfor %}",
    "{% if n > 9 %}a{% elif n > 8 %}b{% elif n %}{% set a = 1 %}{% else %}d{% endif %}{{ a }}",
    "{% set a = 'x' + 'y' %}{% set b = a + '1' %}{% set c = a + '2' %}{{ a, b, c, b[:2] + '3', b }}",
    "{% set a = [1] + [2] %}{% set b = a + [3] %}{% set c = a + [4] %}{{ a, b, c, b + b }}",
    "{% set a %} x{% set n = 1 %} {% endset %}{% set b | trim | upper %} y {% endset %}{{ a, b, n }}",
    "{% filter upper | replace('A', 'b') %}a{{ s }}{% endfilter %}",
    "{% with n = 1, m = n %}{{ n, m }}{% endwith %}{{ n }}",
    "{% generation %}k{% set a = 1 %}{% endgeneration %}{{ a }}{% print 1 %}",
    "{% macro m(a, b=2, c=b + n) %}{{ a, b, c }}{% endmacro %}{{ m(1), m(1, c=3), m(), m(b=0, a=1) | length }}",
    "{% macro m() %}{{ a }}{{ x }}{% set a = 9 %}{% endmacro %}{% set a = 1 %}"
    + "{% for x in xs %}{{ m() }}{% endfor %}{{ a }}",
    "{% macro m(k) %}{{ k }}{{ m(k - 1) if k }}{% endmacro %}{{ m(40) }}",
    "{% macro m(a) %}{{ varargs, kwargs }}{% endmacro %}{{ m(1, 2, k=3) }}",
    "{% macro m() %}<{{ caller(1) }}>{% endmacro %}{% call(a) m() %}{{ a + n }}{% endcall %}",
    "{% if false %}{{ 1 | wobble }}{% endif %}",
    "a\n  {% if 1 %}\n  b\n  {% endif %}\n  {{ 1 }}\n  {# c #}\nd {% if 1 %} e {% endif %} f\n\n",
    " {% if 1 -%} \n a \n {%- endif %} \n {{- 1 -}} \n {#- c -#} \n b\n  {%+ if 1 +%}\n{% endif %}\n\t{{+ 2 }}",
    "a\r\n  {% if 1 %}\r\nb\r{% endif %}\r{{ 'c\r\nd' }}\r\n",
    "  {% raw %}\n{{ a }}{% b %}\n  {% endraw %}\nc {%- raw -%} d {%- endraw -%} e{ {",
]

BAD_STATEMENTS = [
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(b=2) }}",
    "{% for x in nothing %}{% endfor %}",
    "{% for a, b in [[1]] %}{% endfor %}",
    "{% set d.z = 1 %}",
    "{% set 1 = 1 %}",
    "{% break %}",
    "{% wobble %}",
    "{% if 1 %}",
    "{% if 1 %}{% endfor %}",
    "{% include 'a' %}",
    "{{ 1",
    "{# a",
]

SOURCES = [*("{{ " + expression + " }}" for expression in EXPRESSIONS), *STATEMENTS]
BAD_SOURCES = [*("{{ " + expression + " }}" for expression in BAD_EXPRESSIONS), *BAD_STATEMENTS]

# Each text that a request brings holds this, and no template does.
TAINT = "<|\u00a7|>"


def said(role: str, text: str, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": text.replace("@", TAINT), **more}


def tool(name: str, **properties: Any) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": f"Does {TAINT}.", "parameters": parameters}}


def call(identifier: str, name: str, **arguments: Any) -> dict[str, Any]:
    return {"id": identifier, "type": "function", "function": {"name": name, "arguments": arguments}}


TOOLS = [
    tool(
        "weather",
        city={"type": "string", "description": f'A "city" <\u00f1> {TAINT}'},
        unit={"type": "string", "enum": ["c", "f"], "default": "c", "description": "Its unit"},
    ),
    tool(
        "plot",
        points={"type": "array", "items": {"type": "number"}, "description": "Values"},
        style={"type": "object", "properties": {"width": {"type": "number", "minimum": 0.5}}, "description": "Looks"},
        log={"type": "boolean", "description": "Scale"},
    ),
]
SYSTEM = said("system", "Be brief @.\n")
USER = said("user", " What's 1 < 2 @ \U0001f600?\n")
WEATHER = call("abcde1234", "weather", city=f"Bonn's \u00f6 {TAINT}")
PLOT = call("fghij5678", "plot", points=[1, 2.0], style={"width": 1e-7, "fill": None}, log=True)
SUNNY = said("tool", '{"sky": "@"}', tool_call_id="abcde1234", name="weather")
DRAWN = said("tool", "Drawn @", tool_call_id="fghij5678", name="plot")
THOUGHT = {"reasoning_content": f"\nHmm {TAINT}\n"}

REQUESTS: dict[str, dict[str, Any]] = {
    "user": {"messages": [USER]},
    "turns": {"messages": [SYSTEM, USER, said("assistant", " Yes @ "), USER]},
    "finished": {"messages": [USER, said("assistant", "Yes @")], "add_generation_prompt": False},
    "tools": {"messages": [SYSTEM, USER], "tools": TOOLS},
    "call": {"messages": [USER, said("assistant", "", tool_calls=[WEATHER]), SUNNY], "tools": TOOLS},
    "calls": {
        "messages": [
            SYSTEM,
            USER,
            said("assistant", "Wait @", tool_calls=[WEATHER, PLOT], **THOUGHT),
            SUNNY,
            DRAWN,
            said("assistant", "Done @"),
            USER,
        ],
        "tools": TOOLS,
    },
    "reasoning": {
        "messages": [
            USER,
            said("assistant", "<think>\nSo @\n</think>\n\nYes"),
            USER,
            said("assistant", "No", **THOUGHT),
        ],
        "add_generation_prompt": False,
    },
    "thinking on": {"messages": [USER], "chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "high"}},
    "thinking off": {"messages": [SYSTEM, USER], "chat_template_kwargs": {"enable_thinking": False, "thinking": False}},
}
