"""The small C functions that move vectors, where instruction sets differ.

In each template, V is the vector type, T its element type, W its lane count, and n the number of
lanes in use, which may lie anywhere outside 0..W.
"""

from __future__ import annotations

from string import Template

from symdl.codegen.cpu.target import Cpu

MIX = """\
#ifdef __clang__
#define MIX(a, b, Indices, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define MIX(a, b, Indices, ...) __builtin_shuffle(a, b, (Indices){__VA_ARGS__})
#endif"""

CONVERT = """\
#if defined(__clang__) || __GNUC__ >= 9
#define CONVERT(a, To, lanes) __builtin_convertvector(a, To)
#else
#define CONVERT(a, To, lanes) ({ __auto_type a_ = a; To b_; for (int l = 0; l < lanes; l++) b_[l] = a_[l]; b_; })
#endif"""

_PORTABLE = {
    "splat": "$V $name($T x) { return ($V){$copies}; }",
    "load": """\
$V $name(const $T *p, i64 n) {
  if (n >= $W) return *(const $V *)p;
  $V r = {0};
  for (i64 l = 0; l < n; l++) r[l] = p[l];
  return r;
}""",
    "store": """\
void $name($T *p, $V v, i64 n) {
  if (n >= $W) *($V *)p = v;
  else for (i64 l = 0; l < n; l++) p[l] = v[l];
}""",
    "load_strided": """\
$V $name(const $T *p, i64 s, i64 n) {
  if (n >= $W) return s == 1 ? *(const $V *)p : ($V){$strided};
  $V r = {0};
  for (i64 l = 0; l < n; l++) r[l] = p[l * s];
  return r;
}""",
    "store_strided": """\
void $name($T *p, i64 s, $V v, i64 n) {
  for (i64 l = 0; l < (n < $W ? n : $W); l++) p[l * s] = v[l];
}""",
    "any": """\
int $name($V m) {
  $T r = 0;
  for (int l = 0; l < $W; l++) r |= m[l];
  return r != 0;
}""",
}

_FIRST_LANES = "u32 k = __builtin_ia32_bzhi_si(-1, n < 0 ? 0 : n > $W ? $W : n);"
_AVX512 = {
    "load": f"""\
$V $name(const $T *p, i64 n) {{
  $V r; {_FIRST_LANES}
  __asm__("vmovdqu$bits %1,%0%{{%2%}}%{{z%}}" : "=v"(r) : "m"(*(const $V *)p), "Yk"(k));
  return r;
}}""",
    "store": f"""\
void $name($T *p, $V v, i64 n) {{
  {_FIRST_LANES}
  __asm__("vmovdqu$bits %1,%0%{{%2%}}" : "+m"(*($V *)p) : "v"(v), "Yk"(k));
}}""",
    "any": """\
int $name($V m) {
  unsigned short k;
  __asm__("vptestm$letter %1,%1,%0" : "=k"(k) : "v"(m));
  return k != 0;
}""",
}

_AVX2 = {
    "load": """\
$V $name(const $T *p, i64 n) {
  if (n >= $W) return *(const $V *)p;
  $V r;
  __asm__("vpmaskmov$letter %1,%2,%0" : "=x"(r) : "m"(*(const $V *)p), "x"(($M){$iota} < (i$bits)(n < 0 ? 0 : n)));
  return r;
}""",
    "any": """\
int $name($V m) {
  int k;
  __asm__("vpmovmskb %1,%0" : "=r"(k) : "x"(m));
  return k != 0;
}""",
}


def intrinsic(cpu: Cpu, kind: str, vector: str, mask: str, size: int, width: int) -> str:
    """The C for one kind of intrinsic on vectors of `width` elements of `size` bytes."""
    special = {}
    if cpu.isa.name == "avx512" and size * width >= 16:
        special = _AVX512
    elif cpu.isa.name == "avx2" and size * width == 32:
        special = _AVX2
    return "static inline " + Template((_PORTABLE | special)[kind]).substitute(
        name=f"{kind}_{vector}",
        V=vector,
        M=mask,
        T=vector.partition("x")[0],
        W=width,
        bits=8 * size,
        letter={1: "b", 2: "w", 4: "d", 8: "q"}[size],
        copies=", ".join("x" * width),
        iota=", ".join(map(str, range(width))),
        strided=", ".join(f"p[{lane} * s]" for lane in range(width)),
    )


def instruction(cpu: Cpu, name: str, vector: str, size: int, width: int, arity: int) -> str:
    """A C function that is one float instruction. Unlike builtins, this reads the same in GCC and Clang."""
    text = cpu.isa.instructions[name].format(s="s" if size == 4 else "d", n=width)
    register = {"avx512": "v", "avx2": "x", "neon": "w"}[cpu.isa.name]
    formals = "abc"[:arity]
    if name == "fma":  # which overwrites its third operand
        declare, output, inputs = "", f'"+{register}"(c)', "ab"
    else:
        declare, output, inputs = f"{vector} c; ", f'"={register}"(c)', formals
    operands = ", ".join(f'"{register}"({x})' for x in inputs)
    signature = f"static inline {vector} {name}_{vector}({', '.join(f'{vector} {x}' for x in formals)})"
    return f'{signature} {{ {declare}__asm__("{text}" : {output} : {operands}); return c; }}'


def transposition(vector: str, indices: str, width: int) -> str:
    """A C function for `to[k * to_pitch + r] = from[r * from_pitch + k]`, which works a square of vectors at a time."""
    element, lanes = vector.partition("x")[0], range(width)
    lines = [f"{vector} t, " + ", ".join(f"v{n} = load_{vector}(from + ROW({n}) + k, length - k)" for n in lanes) + ";"]
    distance = width
    while distance := distance // 2:  # swaps the corners of ever smaller squares
        low = ", ".join(str(lane + width - distance if lane & distance else lane) for lane in lanes)
        high = ", ".join(str(lane + (width if lane & distance else distance)) for lane in lanes)
        for a, b in ((f"v{n}", f"v{n + distance}") for n in lanes if not n & distance):
            lines.append(f"t = {a}; {a} = MIX(t, {b}, {indices}, {low}); {b} = MIX(t, {b}, {indices}, {high});")
    lines += [
        f"store_{vector}(to + (k + {n}) * to_pitch + r, v{n}, rows - r); if (k + {n + 1} == length) break;"
        for n in lanes
    ]
    return "\n".join(
        [
            "#define ROW(n) (r + n < rows ? r + n : rows - 1) * from_pitch",
            f"__attribute__((noinline)) static void transpose_{vector}(",
            f"    {element} *to, i64 to_pitch, const {element} *from, i64 from_pitch, i64 rows, i64 length) {{",
            f"  for (i64 r = 0; r < rows; r += {width}) for (i64 k = 0; k < length; k += {width}) {{",
            *("    " + line for line in lines),
            "  }\n}",
        ]
    )
