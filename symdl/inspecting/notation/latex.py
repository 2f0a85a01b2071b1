"""A variable as a formula, in the LaTeX that both MathJax and KaTeX take."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from symdl.graph import Variable
from symdl.inspecting.notation import terms as B
from symdl.inspecting.notation.folding import Formulas
from symdl.inspecting.notation.listing import INPUTS, Statement, listing, nearest_part, walk
from symdl.inspecting.notation.terms import Term, quoted, texts_of

_MOST_VARIABLES, _MOST_LINES, _MOST_PARTS, _MOST_ROWS = 150, 12, 30, 6
_LEFT_OUT = "\0left out"  # the name of what stands for the rest of a large graph
_GREEK = re.compile(
    "(alph|bet|gamm|delt|zet|et|thet|iot|kapp|lambd|sigm|omeg|Gamm|Delt|Thet|Lambd|Sigm|Omeg)a"
    "|epsilon|mu|nu|xi|pi|rho|tau|phi|chi|psi|Xi|Pi|Phi|Psi"
)
# These are set in math mode, since MathJax knows no commands inside \text.
_SPECIAL = {c: rf"\{c}" for c in "{}$&#%_ "} | {"\\": r"\backslash", "^": r"\wedge", "~": r"\sim", "<": "<", ">": ">"}
_SIGNS = {
    "<=": r"\le", ">=": r"\ge", "==": "=", "!=": r"\ne", "&": r"\land", "|": r"\lor", "^": r"\oplus", "~": r"\lnot",
    "%": r"\bmod", ",": r",\,", ":": "{:}", "=": "{=}", "...": r"\ldots",
    "inf": r"\infty", " ": "",
} | {c: c for c in "+-<>[]()."}  # fmt: skip
_TOKEN = re.compile(r"""(['"])(?:\\.|(?!\1).)*\1?|(\d+(?:\.\d+)?)(?:e\+?(-?)0*(\d+))?|[A-Za-z_]\w*|[<>=!]=|\.\.\.|.""")
_FORMS = {
    "true_div": r"\frac{#0}{#1}", "int_div": r"\left\lfloor\frac{#0}{#1}\right\rfloor", "sqrt": r"\sqrt{#0}",
    "extent_div": r"\left\lfloor\frac{#0}{#1}\right\rfloor", "abs": r"\left|#0\right|",
    "switch": r"\begin{cases} {#1} & \text{if } #0 \\ {#2} & \text{otherwise} \end{cases}",
    "floor": r"\left\lfloor #0\right\rfloor", "ceil": r"\left\lceil #0\right\rceil",
    "sigmoid": r"\sigma\left(#0\right)",
    "ifelse": r"\begin{cases} {#0} & \text{if } #1 \\ {#2} & \text{otherwise} \end{cases}",
}  # fmt: skip
_BINDINGS = dict.fromkeys(("true_div", "pow", "transpose"), B.POWER) | dict.fromkeys(("sum", "prod"), B.SUM)
_BINDINGS |= dict.fromkeys(("switch", "ifelse"), B.CHOICE)
_LINES = {
    "for": r"\text{for } #0 \text{ in } #1{:}", "if": r"\text{if } #1{:}", "else": r"\text{else}{:}",
    "until": r"\text{until } #1", "next": r"#0 \leftarrow #1", "stack": r"#0 \mathrel{{+}{=}} #1", "return": "#1",
}  # fmt: skip


def _filled(form: str, texts: Sequence[str]) -> str:
    return re.sub(r"#(\d)", lambda place: texts[int(place[1])], form)


def escaped(text: str) -> str:
    """Printable text, as itself."""
    text = re.sub("[\u0300-\u036f]", lambda accent: ascii(accent[0])[1:-1], text)  # KaTeX refuses most of them
    runs = re.findall(r"[^\W_]+|.", text)
    return "".join(f"{{{_SPECIAL[run]}}}" if run in _SPECIAL else rf"\text{{{run}}}" for run in runs)


def _token(found: re.Match[str]) -> str:
    if found[2]:
        digits = found[2].removesuffix(".0")
        return rf"{{{digits} \cdot 10^{{{found[3]}{found[4]}}}}}" if found[4] else digits
    return f"{_SIGNS[found[0]]} " if found[0] in _SIGNS else escaped(found[0])


def _code(text: str) -> str:
    return _TOKEN.sub(_token, text)


def _symbol(word: str) -> str:
    return f"\\{word} " if _GREEK.fullmatch(word) else word if len(word) == 1 or word.isdigit() else escaped(word)


def _is_scalar(term: Term) -> bool:
    return term.meant.type.endswith("[]") or (term.meant.operation == "literal" and not term.meant.type)


class Latex(Formulas):
    width, repeated, keeps_names = 100, 16, True

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def name(self, text: str) -> str:
        """Digits, or what follows an underscore, are a subscript, unless two names would then look alike."""
        if text.startswith(_LEFT_OUT):
            return r"\cdots "
        if found := re.fullmatch(r"([A-Za-z]+)[0-9]*(?:_[A-Za-z0-9]+)*", text):
            below = [_symbol(word) for word in text[len(found[1]) :].split("_") if word]
            symbol = _symbol(found[1]) + (f"_{{{','.join(below)}}}" if below else "")
            if self._names.setdefault(symbol, text) == text:
                return symbol
        return escaped(quoted(text))

    def bracketed(self, text: str) -> str:
        return rf"\left({text}\right)"

    def binding(self, term: Term) -> int:
        has_exponent = term.operation == "literal" and re.search(r"\de", str(term.parts[0]))
        return B.PRODUCT if has_exponent else _BINDINGS.get(term.operation, term.binding)

    def omits(self, term: Term) -> bool:
        return term.operation == "same" or (term.operation == "cast" and term.parts[0] == "float64(")

    def header(self, rows: Sequence[tuple[str, str]], count: str) -> tuple[str, str]:
        if len(rows) > _MOST_ROWS:
            rows = [*rows[:_MOST_ROWS], (r"\ldots ", r"\ldots ")]
        names, sequences = (r",\, ".join(texts) for texts in zip(*rows or [(r"\_", count)]))
        return names, sequences

    def write(self, term: Term, operand: Callable[[Term, int], str]) -> str:
        operation, operands = term.operation, term.operands
        if operation in _FORMS:
            return _filled(_FORMS[operation], [operand(x, B.COMPARISON) for x in operands])
        if operation in ("pow", "transpose"):
            exponent = operand(operands[1], 0) if operation == "pow" else r"\top"
            return f"{{{operand(operands[0], B.ATOM)}}}^{{{exponent}}}"
        if operation in ("mul", "dot"):
            a, b = operands
            sign = r"\," if operation == "dot" else r"\odot"
            if _is_scalar(term) or (operation == "mul" and any(map(_is_scalar, operands))):
                sign = r"\cdot"
            is_chain = a.meant.operation == operation
            return f"{operand(a, B.PRODUCT if is_chain else B.UNARY)} {sign} {operand(b, B.POWER)}"
        if operation in ("sum", "prod"):
            axes = rf"_{{\text{{axis }} {','.join(map(str, term.axes))}}}" if term.axes else ""
            return rf"\{operation}{axes} {operand(operands[0], B.PRODUCT)}"
        if operation == "size":
            return rf"\dim_{{{term.axes[0]}}}{self.bracketed(operand(operands[0], 0))}"
        if operation == "index":
            return f"{{{operand(operands[0], B.ATOM)}}}_{{{self._as_code(term.parts[1:], operand)}}}"
        if operation == "literal" and (found := re.fullmatch(r"\[\[(?!\[)(.*)\]\]", str(term.parts[0]))):
            rows = (" & ".join(map(_code, row.split(", "))) for row in found[1].split("], ["))
            return r"\begin{bmatrix} " + r" \\ ".join(rows) + r" \end{bmatrix}"
        return self._as_code(term.parts, operand)

    def _as_code(self, parts: Sequence[B.Part], operand: Callable[[Term, int], str]) -> str:
        if len(parts) > _MOST_PARTS:
            parts = [*parts[: _MOST_PARTS // 2], "...", *parts[-4:]]
        texts = texts_of(parts, operand, _code)
        if parts and isinstance(callee := parts[0], str) and callee.endswith("(") and parts[-1] == ")":
            return _code(callee[:-1]) + self.bracketed(" ".join(texts[1:-1]))
        return " ".join(texts)


def _last_lines(lines: Sequence[Statement]) -> list[str]:
    """With dots for those that are left out, and the headers of the loops that the first is in."""
    start = max(len(lines) - _MOST_LINES, 0)
    headers = lines[start].headers
    written = [
        r"\quad " * x.depth + _filled(_LINES.get(x.kind, "#0 = #1"), [x.name, x.expression])
        for x in [*headers, *lines[start:]]
    ]
    if start:
        written.insert(len(headers), r"\quad " * len(headers) + r"\vdots")
    return written


def latex(x: Variable) -> str:
    """Named variables, loops, and long parts that are used twice have their own lines. A huge graph shows its end."""
    part, left_out = nearest_part(x, _MOST_VARIABLES)
    for stand_in in left_out:
        stand_in.name = _LEFT_OUT if stand_in.name is None else stand_in.name
    *statements, result = listing([], [part], notation=Latex())
    if x.op is None and statements and statements[0].kind != "constant":
        return rf"{statements[0].name} : {_code(statements[0].type)}"
    lines = [y for y in walk(statements) if y.kind not in (*INPUTS, "row")]
    if not lines or lines[-1].depth or lines[-1].name != result.expression:
        lines.append(result)
    written = _last_lines(lines)
    if len(written) == 1:
        return written[0]
    return r"\begin{array}{l} " + r" \\ ".join(rf"{{\displaystyle {line}}}" for line in written) + r" \end{array}"
