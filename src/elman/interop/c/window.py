"""A network that reads a window of rows, with its scaling, as C that keeps the window and forecasts from it."""

from __future__ import annotations

from elman.errors import ElmanError
from elman.interop.c import literals
from elman.interop.c.source import to_c
from elman.runtime.model_file import Bundle
from elman.runtime.network import Layer, Network
from elman.runtime.window import Windowing

_LONGEST_PREFIX = 27  # which leaves room for the names of the parts

# @ stands for the prefix, and $ for the prefix in capitals.
_INTRODUCTION = """/* A forecaster, exported by elman as C99. It has {weights:,} weights.
 *
 *     @_state state;
 *     float y[$_OUTPUTS];  // $_HORIZON rows of $_COLUMNS
 *     @_reset(&state);
 *     @_read(&state, x, rows);  // the history; the model uses its last $_HISTORY rows
 *     @_forecast(&state, {given}y);
 *
 * Numbers are in the table's own units, and NAN is a missing one. An input COLUMN=VALUE is 1 for that category.
 *
{legend}
 *
 * {usage}
 * It allocates nothing and writes to no global. A forecast takes {stack:,} bytes of stack, and what its parts do.
 * Link with -lm. Do not compile with -ffast-math, which takes NAN for a number.
 */"""
_TYPES = """#ifndef $_DECLARED
#define $_DECLARED
#define $_INPUTS {inputs}
#define $_HISTORY {history}
#define $_HORIZON {horizon}
#define $_COLUMNS {columns}
#define $_OUTPUTS ($_HORIZON * $_COLUMNS)

/* All that the model remembers. Copy it to fork a stream. */
typedef struct {{
    float rows[$_HISTORY * $_INPUTS];
}} @_state;

#ifdef __cplusplus
extern "C" {{
#endif"""
_FUNCTIONS = {
    "Starts a new series. Call it first.": """\
void @_reset(@_state *state)
{{
    for (int j = 0; j < $_HISTORY * $_INPUTS; j++) state->rows[j] = NAN;
}}""",
    "Adds so many rows of $_INPUTS numbers to the history.": """\
void @_read(@_state *state, const float *x, int rows)
{{
    float *last = state->rows + ($_HISTORY - 1) * $_INPUTS;
    for (int row = 0; row < rows; row++, x += $_INPUTS) {{
        memmove(state->rows, state->rows + $_INPUTS, sizeof(float) * ($_HISTORY - 1) * $_INPUTS);
        for (int j = 0; j < $_INPUTS; j++) last[j] = isnan(x[j]) ? last[j] : x[j];
    }}
}}""",
    "Writes the $_OUTPUTS numbers of the forecast that follows the history.": """\
void @_forecast(const @_state *state, {taken}float *y)
{{
    float given[{given_size}], scaled[{scaled_size}], answers[{answers_size}], own[$_OUTPUTS / {channels}];
    @_in_state before;
    @_net_state network;
    @_out_state after;
    memcpy(given, state->rows, sizeof state->rows);
{copies}    for (int channel = 0; channel < {channels}; channel++) {{
        for (int j = 0; j < {channels}; j++) given[{given_size} - {channels} + j] = j == channel ? 1.0f : 0.0f;
        @_in_reset(&before);
        @_in_step(&before, given, scaled);
        @_net_reset(&network);
        for (int step = 0; step < {steps}; step++) {{
            int place = step < {silent} ? 0 : step - {silent};
            @_net_step(&network, scaled + step * {step_inputs}, answers + place * {step_outputs});
        }}
        memcpy(answers + {answered}, scaled + {steps} * {step_inputs}, sizeof answers - sizeof(float) * {answered});
        @_out_reset(&after);
        @_out_step(&after, answers, own);
        for (int j = 0; j < $_OUTPUTS / {channels}; j++)
            y[j / {each} * $_COLUMNS + channel * {each} + j % {each}] = own[j];
    }}
}}""",
    "Reads one row, and writes the forecast after it.": """\
void @_step(@_state *state, const float *x, {taken}float *y)
{{
    @_read(state, x, 1);
    @_forecast(state, {given}y);
}}""",
    "Does so for each of `steps` rows, and so writes steps * $_OUTPUTS numbers.": """\
void @_process(@_state *state, const float *x, {taken}float *y, int steps)
{{
    for (int step = 0; step < steps; step++) @_step(state, x + step * $_INPUTS, {moved}y + step * $_OUTPUTS);
}}""",
}


def window_to_c(bundle: Bundle, window: Windowing, prefix: str, file_name: str) -> str:
    """The source. Its three parts are written as headers are, so that only the window's functions are public."""
    if len(prefix) > _LONGEST_PREFIX:
        raise ElmanError(
            f"A forecaster's prefix may have {_LONGEST_PREFIX} characters, and {prefix!r:.60} has more."
        )
    network, (before, after), header = (
        bundle.network,
        window.scaling_steps(),
        file_name.lower().endswith(".h"),
    )
    parts = {"in": Network((Layer((before,)),)), "net": network, "out": Network((Layer((after,)),))}
    sources = [to_c(Bundle("layer", part), f"{prefix}_{name}", "part.h") for name, part in parts.items()]
    sizes, copies, start = (
        {name: window.horizon * len(one) for name, one in window.ahead.items()},
        "",
        window.history * len(window.columns),
    )
    for name, size in sizes.items():
        copies, start = (
            copies + f"    memcpy(given + {start}, {name}, sizeof(float) * {size});\n",
            start + size,
        )
    values = {
        "weights": network.parameter_count,
        "usage": "Everything here is static."
        if header
        else "To declare its functions alone, define $_DECLARATIONS_ONLY.",
        "stack": 4 * (before.input_size + before.output_size + after.input_size + after.output_size),
        "inputs": len(window.columns),
        "history": window.history,
        "horizon": window.horizon,
        "columns": len(window.outputs),
        "channels": window.channels,
        "each": len(window.outputs) // window.channels,
        "taken": "".join(f"const float *{name}, " for name in sizes),
        "given": "".join(f"{name}, " for name in sizes),
        "moved": "".join(f"{name} + step * {size}, " for name, size in sizes.items()),
        "copies": copies,
        "given_size": before.input_size,
        "scaled_size": before.output_size,
        "answers_size": after.input_size,
        "steps": window.steps,
        "silent": window.steps - window.answering,
        "step_inputs": network.input_size,
        "step_outputs": network.output_size,
        "answered": window.answering * network.output_size,
        "legend": "\0",
    }

    def filled(template: str) -> str:
        return template.format(**values).replace("@", prefix).replace("$", prefix.upper())

    # The names are put in last, since one may hold @ or $.
    arrays = {"x": window.columns, **window.ahead, "y": window.outputs}
    legend = [
        f" *     {key}[row][{at}]  {literals.comment(name)}"
        for key, names in arrays.items()
        for at, name in enumerate(names)
    ]
    linkage = "static inline " if header else ""
    return "\n\n".join(
        [
            filled(_INTRODUCTION).replace("\0", "\n".join(legend)),
            filled(_TYPES),
            *(
                filled(f"/* {about} */\n{linkage}{source.splitlines()[0]};")
                for about, source in _FUNCTIONS.items()
            ),
            "#ifdef __cplusplus\n}\n#endif\n#endif",
            filled("#if !defined($_DECLARATIONS_ONLY) && !defined($_DEFINED)\n#define $_DEFINED"),
            "#include <math.h>\n#include <string.h>",
            *sources,
            *(linkage + filled(source) for source in _FUNCTIONS.values()),
            "#endif\n",
        ]
    )
