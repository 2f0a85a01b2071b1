"""Builds and runs C programs that call an exported function."""

import subprocess

import numpy as np

C_TYPES = {"float32": "float", "float64": "double", "int64": "int64_t", "int32": "int32_t", "bool": "uint8_t"}


def call_in_c(f, arguments, name="model"):
    """Statements that call the function, and print a line for each output: its shape, a bar and its elements."""
    words = []
    for x, given in zip(f.computation.inputs, arguments):
        value = np.asarray(given, x.dtype)
        numbers = [float(n).hex() if value.dtype.kind == "f" else str(int(n)) for n in value.flat] or ["0"]
        array = f"(const {C_TYPES[x.dtype]}[]){{{','.join(numbers)}}}, (const int64_t[]){{{str(value.shape)[1:-1]}}}"
        words.append(array if x.ndim else numbers[0])
    lines = [f"if ((status = {name}_call({', '.join(['state', *words])}, &out))) puts({name}_error(status)); else {{"]
    for n, y in enumerate(f.computation.outputs):
        lines += [f'printf("%d ", (int)out.shape{n}[{axis}]);' for axis in range(y.ndim)]
        count = " * ".join(["1", *(f"out.shape{n}[{axis}]" for axis in range(y.ndim))])
        element = f"out.output{n}" + "[i]" * bool(y.ndim)
        lines.append(f'printf("|"); for (int i = 0; i < {count}; i++) printf(" %a", (double){element}); puts("");')
    return "\n".join([*lines, "}"])


def run_in_c(folder, body, name="model", compiler=("cc", "-O2", "-Wall", "-Werror")):
    (folder / "main.c").write_text(
        f'#include <stdio.h>\n#include "{name}.h"\nint main(void) {{\n{name}_state *state; {name}_results out;\n'
        f'int status = {name}_open(&state, "{name}.weights");\nif (status) return puts({name}_error(status)), 0;\n'
        f"{body}\n{name}_close(state);\n}}\n"
    )
    subprocess.run([*compiler, "main.c", f"{name}.c", "-o", "main", "-lm"], cwd=folder, check=True)
    return rerun(folder)


def rerun(folder):
    lines = subprocess.run([folder / "main"], cwd=folder, env={}, capture_output=True, text=True, check=True).stdout
    return [as_array(*line.split("|")) if "|" in line else line for line in lines.splitlines()]


def as_array(shape, elements):
    return np.reshape(list(map(float.fromhex, elements.split())), list(map(int, shape.split())))
