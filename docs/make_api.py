"""Write api.md from the docstrings: `python docs/make_api.py`. A test fails while the page is out of date."""

import ast
import inspect
import re
import textwrap
from itertools import pairwise
from pathlib import Path

import unskew
from unskew import api, cli

_OPENING = """# API reference

Everything that `import unskew` offers. `python docs/make_api.py` writes this page from the docstrings. A verb's
parameters are also its command's options, with hyphens for underscores.
"""


def verb(name):
    function = getattr(unskew, name)
    lines = [f"### {name}", "", inspect.getdoc(function), "", "| Parameter | Default | Meaning |", "|---|---|---|"]
    for parameter, option, default, kinds in cli.parameters_of(name):
        shown = "required" if default is inspect.Parameter.empty else f"`{default!r}`"
        meaning = option.help.replace("May be repeated.", "One or several.") + (f" For {kinds}." if kinds else "")
        lines.append(f"| `{parameter}` | {shown} | {meaning} |")
    return lines


def _type(annotation):
    return re.sub(r"InstanceOf\[([\w.]+)\]|report\.", r"\1", ast.unparse(annotation)).replace("|", "\\|")


def members(cls):
    """Each public field, property and method with its docstring, those of unskew's own base classes too."""
    found = {}
    for owner in reversed([each for each in cls.__mro__ if each.__module__.startswith("unskew")]):
        body = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0].body
        for node, after in pairwise([*body, None]):
            if isinstance(node, ast.AnnAssign):
                text = inspect.cleandoc(after.value.value) if isinstance(after, ast.Expr) else ""
                name, shown = node.target.id, ast.unparse(node.target) + ": " + _type(node.annotation)
            elif isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
                starred = [f"*{node.args.vararg.arg}"] if node.args.vararg else []
                arguments = [
                    *(each.arg for each in node.args.args[1:]),
                    *starred,
                    *(a.arg for a in node.args.kwonlyargs),
                ]
                is_property = any("property" in ast.unparse(each) for each in node.decorator_list)
                name, text = node.name, ast.get_docstring(node)
                shown = name if is_property else f"{name.replace('__call__', '')}({', '.join(arguments)})"
            else:
                continue
            if not name.startswith("_") or name == "__call__":
                found[name] = shown, " ".join(text.split()) or found.get(name, ("", ""))[1]
    return found


def other(name):
    thing = getattr(unskew, name)
    lines = [f"### {name}", "", inspect.getdoc(thing)]
    if inspect.isclass(thing):
        rows = members(thing)
        if thing is not unskew.Result and issubclass(thing, unskew.Result):
            lines += ["", "It also has everything that a [Result](#result) has."]
            rows = {key: row for key, row in rows.items() if key not in members(unskew.Result)}
        if rows:
            lines += [
                "",
                "| Member | Meaning |",
                "|---|---|",
                *(f"| `{key}` | {text} |" for key, text in rows.values()),
            ]
    return lines


def page():
    names = [
        name for name in dir(unskew) if inspect.isclass(thing := getattr(unskew, name)) or inspect.isfunction(thing)
    ]
    verbs = [name for name in vars(api) if name in names and inspect.isfunction(getattr(api, name))]
    parts = [["## Verbs"], *map(verb, verbs), ["## Classes and functions"]]
    parts += [other(name) for name in names if name not in verbs]
    return _OPENING + "".join("\n" + "\n".join(lines) + "\n" for lines in parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page())
