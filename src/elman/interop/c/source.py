"""The whole file: declarations, then weights, then one function a layer, then `reset` and `step`."""

from __future__ import annotations

import re
import textwrap

from elman.data.subwords import BYTES
from elman.errors import ElmanError
from elman.interop.c import literals
from elman.interop.c.step import FUNCTIONS, StepFunction, for_each
from elman.runtime.model_file import Bundle
from elman.runtime.network import Network

# In these templates and in FUNCTIONS, @ stands for the prefix, and $ for the prefix in capitals.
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
_AS_SOURCE = """Compile this file alone, or include it in one source file. Elsewhere, include it thus:

    #define $_DECLARATIONS_ONLY
    #include "{}\""""
_AS_HEADER = "Everything here is static, so include it wherever you need it."


def default_prefix(stem: str) -> str:
    """A C name from a file's."""
    name = "_".join(re.findall("[A-Za-z0-9]+", stem))[:24].rstrip("_")
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def to_c(
    bundle: Bundle, prefix: str, file_name: str = "model.c", names: dict[str, list[str]] | None = None
) -> str:
    """The source. Every global name starts with `prefix`; in a header, all of them are static.

    `names` may list the "inputs" and the "targets".
    """
    header = file_name.lower().endswith(".h")
    network = bundle.network
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,30}", prefix):
        raise ElmanError(f"A prefix is a letter and up to 30 more letters, digits or _, but got {prefix!r}.")
    if not network.causal:
        raise ElmanError(
            f"This model cannot be a C step function, because of {network.look_ahead}, which needs inputs that "
            "have not arrived yet. Export it to ONNX, which runs whole sequences, or make it causal."
        )
    if network.frame > 1:
        raise ElmanError("A network whose step takes several rows cannot be exported to C.")

    def filled(template: str) -> str:
        return template.replace("@", prefix).replace("$", prefix.upper())

    steps = [
        StepFunction(part.graph, part.weights, prefix, f"layer{at}")
        for at, part in enumerate(network.steps())
    ]
    public = _public(bundle, steps)
    linkage = "static inline " if header else ""
    usage = _AS_HEADER if header else _AS_SOURCE.format(literals.comment(file_name))
    declarations = [
        _introduction(network, steps, usage, names or {}),
        "#ifndef $_DECLARED\n#define $_DECLARED",
        _types(network, steps),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *(f"/* {about} */\n{linkage}{source.splitlines()[0]};" for about, source in public),
        "#ifdef __cplusplus\n}\n#endif\n#endif",
        "#if !defined($_DECLARATIONS_ONLY) && !defined($_DEFINED)\n#define $_DEFINED\n\n#include <math.h>",
    ]
    code = [
        *(f"static inline {source}" for source in _private(network, steps)),
        *_layers(network, steps),
        *(linkage + source for _, source in public),
        "#endif\n",
    ]
    # The data is not filled in: a token may hold @ or $.
    return "\n\n".join([*map(filled, declarations), *_data(bundle, steps, prefix), *map(filled, code)])


def _introduction(
    network: Network, steps: list[StepFunction], usage: str, names: dict[str, list[str]]
) -> str:
    between = sum(part.output_size for part in list(network.steps())[:-1])
    scratch = max(sum(step.locals.values()) for step in steps) + between
    lines = [
        f"A recurrent model, exported by elman as C99. It has {network.parameter_count:,} weights.",
        "",
        "    @_state state;",
        "    float y[$_OUTPUTS];",
        "    @_reset(&state);",
        f"    @_step(&state, {'x' if network.embedding is None else 'token'}, y);  // once for each input",
        "",
        *_legend(names),
        *usage.splitlines(),
        "",
        f"It allocates nothing and writes to no global. A step's arrays take {4 * scratch:,} bytes of stack.",
        "Link with -lm.",
    ]
    return "/* " + "\n".join([lines[0], *(f" * {line}".rstrip() for line in lines[1:])]) + "\n */"


def _legend(names: dict[str, list[str]]) -> list[str]:
    rows = [
        f"    {array}[{at}]  {literals.comment(name)}"
        for array, key in (("x", "inputs"), ("y", "targets"))
        for at, name in enumerate(names.get(key, ()))
    ]
    about = "Numbers are in the table's own units. An input COLUMN=VALUE is 1 for that category, and else 0."
    return [about, "", *rows, ""] if rows else []


def _types(network: Network, steps: list[StepFunction]) -> str:
    first = (
        f"INPUTS {network.input_size}" if network.embedding is None else f"TOKENS {len(network.embedding)}"
    )
    fields = [f"float {step.label}_{name}[{n}];" for step in steps for name, n in step.states.items()]
    body = "".join(f"    {field}\n" for field in fields or ["char empty;"])
    about = "/* All that the model remembers. Copy it to fork a stream. */"
    sizes = f"#define $_{first}\n#define $_OUTPUTS {network.output_size}"
    return f"{sizes}\n\n{about}\ntypedef struct {{\n{body}}} @_state;"


def _data(bundle: Bundle, steps: list[StepFunction], prefix: str) -> list[str]:
    network = bundle.network
    arrays = {} if network.embedding is None else {"embedding": network.embedding}
    arrays |= {f"{step.label}_{name}": weight for step in steps for name, weight in step.weights.items()}
    tables = [literals.array(f"{prefix}_{name}", values) for name, values in arrays.items()]
    if not bundle.vocabulary:
        return tables
    # Some subwords are single bytes, which make characters only when printed in a row.
    raw = BYTES if bundle.settings.get("tokens") == "bpe" else {}
    tokens = [raw.get(token) or token.encode(errors="surrogatepass") for token in bundle.vocabulary]
    return [literals.vocabulary(f"{prefix}_vocabulary", tokens), *tables]


def _private(network: Network, steps: list[StepFunction]) -> list[str]:
    """Only the functions that are called, so that no compiler warns of an unused one."""
    ops = {op for step in steps for op in step.ops}
    return [source for op, source in FUNCTIONS.items() if op in ops]


def _layers(network: Network, steps: list[StepFunction]) -> list[str]:
    functions = []
    for step, part in zip(steps, network.steps(), strict=True):
        kind = literals.comment(part.name)
        arguments = "@_state *state, " * bool(step.states) + "const float *x, float *y"
        about = f"/* {kind}: {part.input_size} in, {part.output_size} out. */\n"
        functions.append(
            about + _function(f"static inline void @_run_{step.label}({arguments})", step.lines())
        )
    return functions


def _public(bundle: Bundle, steps: list[StepFunction]) -> list[tuple[str, str]]:
    """What each public function does, and its source."""
    network = bundle.network
    stateless = [] if any(step.states for step in steps) else ["(void)state;"]
    zeroing = [
        line
        for step in steps
        for name, width in step.states.items()
        for line in for_each((width,), f"state->{step.label}_{name}[j] = 0.0f;")
    ]
    gives = "natural-log probabilities" if network.log_softmax else "outputs"
    lines = stateless + _calls(network, steps)
    if network.embedding is None:
        about = f"Takes $_INPUTS numbers and writes $_OUTPUTS {gives}."
        step = _function("void @_step(@_state *state, const float *x, float *y)", lines)
    else:
        about = f"Writes $_OUTPUTS {gives} and returns 0.\n * For a token out of range it changes nothing"
        about += " and returns -1."
        lines = ["if (token < 0 || token >= $_TOKENS) return -1;", *lines, "return 0;"]
        step = _function("int @_step(@_state *state, int token, float *y)", lines)
    reset = _function("void @_reset(@_state *state)", stateless + zeroing)
    functions = [("Starts a new sequence. Call it before the first step.", reset), (about, step)]
    if bundle.vocabulary:
        functions.append(("The token that these bytes of UTF-8 spell, or -1.", _TOKEN))
        functions.append(("A token's UTF-8, or null if it is out of range. `length` may be null.", _TEXT))
    return functions


def _calls(network: Network, steps: list[StepFunction]) -> list[str]:
    lines: list[str] = []
    values = ["x" if network.embedding is None else "@_embedding[token]"]
    for at, step in enumerate(steps):
        value, *others = (values[source] for source in network.sources(at))
        if others:
            value, column = f"{step.label}_x", 0
            lines.append(f"float {value}[{network.layers[at].input_size}];")
            for source in network.sources(at):
                lines += for_each((network.widths[source],), f"{value}[{column} + j] = {values[source]}[j];")
                column += network.widths[source]
        values.append("y" if step is steps[-1] else step.label)
        if values[-1] != "y":
            lines.append(f"float {step.label}[{network.widths[at + 1]}];")
        lines.append(f"@_run_{step.label}({'state, ' * bool(step.states)}{value}, {values[-1]});")
    return lines


def _function(signature: str, lines: list[str]) -> str:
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
