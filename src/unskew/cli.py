"""The command line. Its commands are made from the verbs' signatures, and it only parses and prints."""

import atexit
import gc
import inspect
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import unskew
from unskew import api, registry
from unskew.errors import UnskewError
from unskew.options import LOCAL_RAY, Option
from unskew.text import counted, printable

_CHECK_FAILED = 3

app = typer.Typer(
    help="Measure, trace and remove bias in vision-language models.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"unskew {unskew.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version and exit.")] = False,
) -> None:
    pass


class _GroupedByKind(TyperCommand):
    def format_options(self, context: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(context):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            heading = getattr(parameter, "rich_help_panel", None) or usual
            sections.setdefault(heading, []).extend(filter(None, [parameter.get_help_record(context)]))
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def parameters_of(verb: str) -> Iterator[tuple[str, Option, Any, str | None]]:
    """Each parameter's name, meaning and default, and the kinds that it is for if not all."""
    for name, parameter in inspect.signature(getattr(api, verb)).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            yield name, parameter.annotation.__metadata__[0], parameter.default, None
    for name, owners in registry.kind_options(verb).items():
        meanings = [each.option for each in owners.values()]
        meaning = replace(meanings[0], help=" ".join(dict.fromkeys(each.help for each in meanings)))
        yield name, meaning, None, " and ".join(map(registry.title, owners))


def _add_command(verb: str, report: Callable[[Any, Any], None]) -> None:
    """`report` gets what the verb returned, and its output's path."""

    def command(**arguments: Any) -> None:
        report(getattr(unskew, verb)(**arguments), arguments["output"])

    parameters = []
    for name, option, default, kinds in parameters_of(verb):
        shown: dict[str, Any] = {"help": option.help, "metavar": option.metavar}
        flags = [f"--{name.replace('_', '-')}", *["-o"] * (name == "output")]
        how = (
            typer.Argument(**shown)
            if option.positional
            else typer.Option(*flags, **shown, rich_help_panel=kinds and f"For {kinds}")
        )
        default = inspect.Parameter.empty if option.required else default
        annotation: Any = Annotated[option.parsed_as | None if default is None else option.parsed_as, how]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    app.command(verb, cls=_GroupedByKind, help=getattr(api, verb).__doc__.partition("\n")[0])(command)


def _show(result: Any, folder: Any) -> None:
    result.show(folder)
    if not getattr(result, "passed", True):
        raise typer.Exit(_CHECK_FAILED)


def _say(text: str, *, aside: bool = False) -> None:
    typer.echo(printable(text), err=aside)


for _verb in ("audit", "trace", "fix", "compare"):
    _add_command(_verb, _show)
_add_command("predict", lambda rows, file: _say(f"Wrote {counted(len(rows), 'prediction')} to {file}", aside=True))
_add_command("export", lambda folder, _: _say(f"Wrote {folder}. Its README.md says how to use it."))
_add_command("pick", lambda *_: None)  # it logs what it wrote, with the commands to run next
_add_command("init", lambda _, file: _say(f"Wrote {file}. It is a draft: read its comments, and edit it before use."))
_add_command("describe", lambda _, file: _say(f"Wrote {file}. Read it, and correct or remove whatever is untrue."))


@app.command()
def cache(clear: Annotated[bool, typer.Option("--clear", help="Delete every entry.")] = False) -> None:
    """Show or clear the cache."""
    from unskew.cache_files import cache_folder
    from unskew.engine.cache import Cache

    store = Cache()
    if clear:
        store.clear()
    entries, size = store.usage()
    _say(f"{cache_folder()}: {entries:,} entries, {size / 1e6:,.0f} MB")


def _with_ray_address(arguments: list[str]) -> list[str]:
    """typer has no option whose value is optional."""
    return [
        f"--ray={LOCAL_RAY}" if word == "--ray" and not re.fullmatch(r"auto|local|ray://.+|[^/]+:\d+", after) else word
        for word, after in zip(arguments, [*arguments[1:], ""], strict=False)
    ]


class _Echo(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


def main() -> None:
    # The hub's advice on tokens and retries would bury the one message that matters.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # Searching torch's objects for cycles, as they are imported and again at exit, takes about a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("unskew")
    log.setLevel(logging.INFO)
    log.handlers = [_Echo()]
    try:
        app(_with_ray_address(sys.argv[1:]))
    except (UnskewError, OSError) as error:
        _say(f"Error: {error}", aside=True)
        sys.exit(1)
