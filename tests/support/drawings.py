"""Graphs and names that are hard to draw."""

import symdl.tensor as T

HOSTILE = [
    'a"b\'c', "*/", "</script>", "<b>x</b>", "<!--", "]]>", r"\N\G\l\\", "&amp;&#65;&", "a\nb\r", "a\0b", "\ud800",
    "\uffff", "日本語שלום", '"];n->m["', "$title", "\u2028", "\\",
]  # fmt: skip


def shown(name):
    return name if name.isidentifier() else repr(name)


def chain(length):
    x = y = T.dvector("x")
    for _ in range(length):
        y = T.tanh(y)
    return x, y
