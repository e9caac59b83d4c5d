"""A Griffe extension that marks the examples in docstrings as Python.

They are only indented, and the formatter takes even that away where nothing follows them.
"""

import ast
import re
from textwrap import dedent

import griffe


class Examples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            summary, *rest = re.split(r"\n\n+", obj.docstring.value)
            text = "\n\n".join([summary, *map(_fenced, rest)])
            obj.docstring.value = text.replace("\n```\n\n```python\n", "\n\n")


def _fenced(paragraph):
    code = dedent(paragraph)
    try:
        is_code = any(isinstance(node, ast.Call | ast.Assign) for node in ast.walk(ast.parse(code)))
    except SyntaxError:
        is_code = False
    return f"```python\n{code}\n```" if is_code and not re.match(r"\w+:\n", code) else paragraph
