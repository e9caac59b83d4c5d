"""The whole file: declarations, then weights, then one function a layer, then `reset`, `process` and `step`."""

from __future__ import annotations

import re
import textwrap

from elman.compiler import int8
from elman.data.subwords import BYTES
from elman.errors import ElmanError
from elman.interop.c import literals, routines
from elman.interop.c.step import StepFunction, for_each
from elman.runtime.model_file import Bundle
from elman.runtime.network import Network

_BLOCK_BYTES = 32 << 10  # of stack for a block of steps. WebAssembly has 64 KiB unless it is told otherwise

# In these templates, @ stands for the prefix, and $ for the prefix in capitals.
_TOKEN = """int @_token(const char *text, int length)
{
    for (int token = 0; token < $_TOKENS; token++) {
        int same = @_vocabulary[token].length == length;
        for (int j = 0; same && j < length; j++) same = @_vocabulary[token].text[j] == text[j];
        if (same) return token;
    }
    return -1;
}"""
_TEXT = """const char *@_text(int token, int *length)
{
    if (token < 0 || token >= $_TOKENS) return 0;
    if (length) *length = @_vocabulary[token].length;
    return @_vocabulary[token].text;
}"""
_PROCESS_ROWS = """void @_process(@_state *state, const float *x, float *y, int steps)
{
    for (; steps > $_BLOCK; steps -= $_BLOCK, x += $_BLOCK * $_INPUTS, y += $_BLOCK * $_OUTPUTS)
        @_run(state, x, y, $_BLOCK);
    if (steps > 0) @_run(state, x, y, steps);
}"""
_PROCESS_FRAMES = """void @_process(@_state *state, const float *x, float *y, int steps)
{
    for (; steps > 0; steps--, x += $_INPUTS, y += $_OUTPUTS) {
        for (int j = 0; j < $_INPUTS; j++) state->frame_rows[state->frame_count * $_INPUTS + j] = x[j];
        if (++state->frame_count == $_FRAME) {
            state->frame_count = 0;
            @_run(state, state->frame_rows, state->frame_output, 1);
        }
        for (int j = 0; j < $_OUTPUTS; j++) y[j] = state->frame_output[j];
    }
}"""
_FRAME = """void @_frame(@_state *state, const float *x, float *y)
{
    for (int row = 0; row < $_FRAME; row++, x += $_INPUTS) @_process(state, x, y, 1);
}"""
_PROCESS_TOKENS = """int @_process(@_state *state, const int *tokens, float *y, int steps)
{
    for (int t = 0; t < steps; t++)
        if (tokens[t] < 0 || tokens[t] >= $_TOKENS) return -1;
    for (; steps > $_BLOCK; steps -= $_BLOCK, tokens += $_BLOCK, y += $_BLOCK * $_OUTPUTS)
        @_run(state, tokens, y, $_BLOCK);
    if (steps > 0) @_run(state, tokens, y, steps);
    return 0;
}"""
_STEP_ROW = "void @_step(@_state *state, const float *x, float *y)\n{\n    @_process(state, x, y, 1);\n}"
_STEP_TOKEN = (
    "int @_step(@_state *state, int token, float *y)\n{\n    return @_process(state, &token, y, 1);\n}"
)
_AS_SOURCE = """Compile this file alone, or include it in one source file. Elsewhere, include it thus:

    #define $_DECLARATIONS_ONLY
    #include "{}\""""
_AS_HEADER = "Everything here is static, so include it wherever you need it."


def default_prefix(stem: str) -> str:
    """A C name from a file's."""
    name = "_".join(re.findall("[A-Za-z0-9]+", stem))[:24].rstrip("_")
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def to_c(
    bundle: Bundle,
    prefix: str,
    file_name: str = "model.c",
    names: dict[str, list[str]] | None = None,
    rate: int | None = None,
) -> str:
    """The source. Every global name starts with `prefix`; in a header, all of them are static.

    `names` may list the "inputs", and the "targets" or "classes". A model of sound has a sample `rate`.
    """
    header, network = file_name.lower().endswith(".h"), bundle.network
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,30}", prefix):
        raise ElmanError(f"A prefix is a letter and up to 30 more letters, digits or _, but got {prefix!r}.")
    if network.look_ahead:
        raise ElmanError(
            f"This model cannot be a C step function, because of {network.look_ahead}, which needs inputs that "
            "have not arrived yet. Export it to ONNX, which runs whole sequences, or make it causal."
        )

    def filled(template: str) -> str:
        return template.replace("@", prefix).replace("$", prefix.upper())

    layers, public = Layers(network), _public(bundle)
    linkage = "static inline " if header else ""
    public.insert(0, ("Starts a new sequence. Call it before the first step.", _reset(layers)))
    usage = _AS_HEADER if header else _AS_SOURCE.format(literals.comment(file_name))
    declarations = [
        _introduction(layers, usage, names or {}, rate),
        "#ifndef $_DECLARED\n#define $_DECLARED",
        _types(layers),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *(f"/* {about} */\n{linkage}{source.splitlines()[0]};" for about, source in public),
        "#ifdef __cplusplus\n}\n#endif\n#endif",
        "#if !defined($_DECLARATIONS_ONLY) && !defined($_DEFINED)\n#define $_DEFINED\n\n#include <math.h>",
    ]
    code = [*layers.definitions(), *(linkage + source for _, source in public), "#endif\n"]
    # The vocabulary is not filled in: a token may hold @ or $.
    return "\n\n".join([*map(filled, declarations), *_vocabulary(bundle, prefix), *map(filled, code)])


class Layers:
    """A causal network as the function `@_run(state, xs, ys, steps)`, for up to `$_BLOCK` steps."""

    def __init__(self, network: Network) -> None:
        self.network, self._data = network, literals.Data()
        self.steps = [StepFunction(step, f"layer{at}", self._data) for at, step in enumerate(network.steps())]
        self._buffers: dict[str, int] = {}
        self._calls = self._write_calls()
        # Bytes of stack for each step of a block, and for the one step that a layer is working on.
        self.block_bytes = 4 * (sum(self._buffers.values()) + max(step.block_floats for step in self.steps))
        self.step_bytes = 4 * max(step.floats for step in self.steps)
        fits = _BLOCK_BYTES // max(self.block_bytes, 1)
        self.block = 1 if fits < 3 or network.frame > 1 else min(max(fits // 4 * 4, 4), 16)

    @property
    def states(self) -> dict[str, int]:
        """The arrays in the struct, with their sizes."""
        network = self.network
        sizes = {f"{step.label}_{name}": n for step in self.steps for name, n in step.states.items()}
        frame = {"frame_rows": network.widths[0], "frame_output": network.output_size}
        return sizes | frame if network.frame > 1 else sizes

    def definitions(self) -> list[str]:
        signature = "$_LAYER void @_{}(@_state *state, const {} *xs, float *ys, int steps)"
        functions = [
            f"/* {literals.comment(step.name)}: {step.input_size} in, {step.output_size} out. */\n"
            + function(signature.format(f"run_{ours.label}", "float"), ours.lines())
            for ours, step in zip(self.steps, self.network.steps(), strict=True)
        ]
        arrays = [f"float {name}[$_BLOCK * {width}] $_ALIGNED;" for name, width in self._buffers.items()]
        kind = "float" if self.network.embedding is None else "int"
        functions.append(function(signature.format("layers", kind), arrays + self._calls))
        return [
            routines.EXTENSIONS.replace("{block}", str(self.block)),
            *self._data.definitions(),
            *routines.called_by("".join(functions)),
            *functions,
            routines.RUN.replace("{input}", kind),
        ]

    def _write_calls(self) -> list[str]:
        network, widths, lines = self.network, self.network.widths, []
        values = ["xs", *(step.label for step in self.steps[:-1]), "ys"]
        self._buffers |= dict(zip(values[1:-1], widths[1:], strict=False))

        def copy(target: str, start: int, width: int, source: str) -> None:
            lines.append("for (int t = 0; t < steps; t++)")
            place = f"t * {self._buffers[target]} + {f'{start} + ' * (start > 0)}j"
            lines.extend(f"    {line}" for line in for_each((width,), f"{target}[{place}] = {source};"))

        if network.embedding is not None:
            values[0], self._buffers["embedded"] = "embedded", widths[0]
            place = f"[xs[t] * {widths[0]} + j]"
            if int8.are_rounded(network.embedding):
                whole, scales = self._data.add_int8("embedding", network.embedding)
                copy("embedded", 0, widths[0], f"(float){whole}{place} * {scales}[xs[t]]")
            else:
                copy("embedded", 0, widths[0], self._data.add("embedding", network.embedding) + place)
        for at, step in enumerate(self.steps):
            sources, start = network.sources(at), 0
            x = values[sources[0]] if len(sources) == 1 else f"joined{at}"
            for value in sources if len(sources) > 1 else ():
                self._buffers[x] = step.sizes[0]
                copy(x, start, widths[value], f"{values[value]}[t * {widths[value]} + j]")
                start += widths[value]
            lines.append(f"@_run_{step.label}(state, {x}, {values[at + 1]}, steps);")
        return lines


def _introduction(layers: Layers, usage: str, names: dict[str, list[str]], rate: int | None) -> str:
    network = layers.network
    least, most = (layers.step_bytes + steps * layers.block_bytes for steps in (1, layers.block))
    lines = [
        f"A recurrent model, exported by elman as C99. It has {network.parameter_count:,} weights"
        + ", with int8 matrices" * any(step.int8 for step in layers.steps)
        + ".",
        "",
        "    @_state state;",
        "    float y[$_OUTPUTS];",
        "    @_reset(&state);",
        f"    @_step(&state, {'x' if network.embedding is None else 'token'}, y);  // once for each input",
        "",
        *([f"A row of x is one sample of sound at {rate:,} Hz, from -1 to 1.", ""] if rate else []),
        *_legend(names),
        *usage.splitlines(),
        "",
        f"It allocates nothing and writes to no global. A step's arrays take {least:,} bytes of stack"
        + (f", or {most:,}" if most > least else "."),
        *["on a processor with vectors, unless $_BLOCK is defined as 1."] * (most > least),
        "Link with -lm.",
    ]
    return "/* " + "\n".join([lines[0], *(f" * {line}".rstrip() for line in lines[1:])]) + "\n */"


def _legend(names: dict[str, list[str]]) -> list[str]:
    rows = [
        f"    {array}[{at}]  {literals.comment(str(name))}"
        for array, key in (("x", "inputs"), ("y", "targets"), ("y", "classes"))
        for at, name in enumerate(names.get(key, ()))
    ]
    about = "Numbers are in the table's own units. An input COLUMN=VALUE is 1 for that category, and else 0."
    return [*[about, ""] * ("inputs" in names), *rows, ""] if rows else []


def _types(layers: Layers) -> str:
    network, framed = layers.network, layers.network.frame > 1
    sizes = (
        {"INPUTS": network.input_size} if network.embedding is None else {"TOKENS": len(network.embedding)}
    )
    sizes |= {"OUTPUTS": network.output_size} | ({"FRAME": network.frame} if framed else {})
    fields = [f"float {name}[{n}];" for name, n in layers.states.items()] + ["int frame_count;"] * framed
    body = "".join(f"    {field}\n" for field in fields or ["char empty;"])
    about = "/* All that the model remembers. Copy it to fork a stream. */"
    defines = "".join(f"#define $_{name} {n}\n" for name, n in sizes.items())
    return f"{defines}\n{about}\ntypedef struct {{\n{body}}} @_state;"


def _vocabulary(bundle: Bundle, prefix: str) -> list[str]:
    if not bundle.vocabulary:
        return []
    # Some subwords are single bytes, which make characters only when printed in a row.
    raw = BYTES if bundle.settings.get("tokens") == "bpe" else {}
    tokens = [raw.get(token) or token.encode(errors="surrogatepass") for token in bundle.vocabulary]
    return [literals.vocabulary(f"{prefix}_vocabulary", tokens)]


def _reset(layers: Layers) -> str:
    lines = [
        line for name, n in layers.states.items() for line in for_each((n,), f"state->{name}[j] = 0.0f;")
    ]
    lines += ["state->frame_count = 0;"] * (layers.network.frame > 1)
    return function("void @_reset(@_state *state)", lines or ["state->empty = 0;"])


def _public(bundle: Bundle) -> list[tuple[str, str]]:
    """What each public function does, and its source."""
    network = bundle.network
    writes = f"$_OUTPUTS {'natural-log probabilities' if network.log_softmax else 'outputs'}"
    writes += ", those of the sequence so far" * network.pooled
    block = "The same for each of `steps` {} in turn, with a row of y for each."
    if network.embedding is not None:
        refuses = "\n * For a token out of range it changes nothing and returns -1."
        functions = [
            (f"Writes {writes}, and returns 0.{refuses}", _STEP_TOKEN),
            (block.format("tokens"), _PROCESS_TOKENS),
        ]
    elif network.frame == 1:
        functions = [
            (f"Takes $_INPUTS numbers and writes {writes}.", _STEP_ROW),
            (block.format("rows of x"), _PROCESS_ROWS),
        ]
    else:
        held = "\n * They change once in $_FRAME steps, and are zeros until then."
        functions = [
            (f"Takes $_INPUTS numbers and writes {writes}.{held}", _STEP_ROW),
            (block.format("rows of x"), _PROCESS_FRAMES),
            ("Takes $_FRAME rows, and writes the outputs after the last of them.", _FRAME),
        ]
    if bundle.vocabulary:
        functions.append(("The token that these bytes of UTF-8 spell, or -1.", _TOKEN))
        functions.append(("A token's UTF-8, or null if it is out of range. `length` may be null.", _TEXT))
    return functions


def function(signature: str, lines: list[str]) -> str:
    wrapped = []
    for line in lines:
        indent = " " * (4 + len(line) - len(line.lstrip()))
        # Break long equations before an operator, and nowhere else.
        glued = re.sub(r" (?![-+*/?:] )", "\0", line.strip())
        parts = textwrap.wrap(
            glued,
            110,
            initial_indent=indent,
            subsequent_indent=indent + "    ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        wrapped += [part.replace("\0", " ") for part in parts]
    return "\n".join([signature, "{", *wrapped, "}"])
