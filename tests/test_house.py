"""What holds the layout of the project in place, beside the import contracts in pyproject.toml."""

import re
import runpy
from pathlib import Path

import pytest
from publish import BLOCK, publish
from support import detectors, every_verb

import unskew
from unskew import UnskewError, registry

ROOT = Path(__file__).parents[1]


def test_only_the_registry_and_the_public_names_name_a_kind():
    kinds = "|".join(registry.KINDS)
    # A user's own detector is known by its method `detect`, which is not the kind's name.
    naming = re.compile(
        rf"""(?<!model, )["']({kinds})["']|kinds\.({kinds})|\b({kinds.title()})(Task|Audit|Fix|Comparison)\b"""
    )
    source = ROOT / "src" / "unskew"
    files = (file for file in source.rglob("*.py") if not file.is_relative_to(source / "kinds"))
    assert sorted(file.name for file in files if naming.search(file.read_text())) == ["public.py", "registry.py"]


@pytest.mark.parametrize(
    ("verb", "task", "options", "message"),
    [
        ("audit", "waterbirds", {"captions": "coco"}, "--captions is for searches, and not for classifiers"),
        (
            "audit",
            every_verb.SEARCH,
            {"predictions": "a.csv"},
            "is for classifiers and detectors, and not for searches",
        ),
        ("trace", detectors.TASK, {"attribute": "age"}, "--attribute is for classifiers"),
        ("fix", "waterbirds", {"faces": "a.csv"}, "--faces is for detectors"),
        ("fix", detectors.TASK, {"faces": "a.csv"}, "--faces is for --method imagefair"),
        ("compare", detectors.TASK, {"reference": {"man": "a.png"}, "against": "x"}, "--reference is for --method"),
        ("compare", "waterbirds", {"method": "tod", "against": "x"}, "fits nothing"),
        ("fix", "waterbirds", {"method": "textfair"}, "'textfair' is none of"),
    ],
)
def test_an_option_that_does_not_apply_is_refused_before_any_data_is_read(verb, task, options, message):
    with pytest.raises(UnskewError, match=message):
        getattr(unskew, verb)(task, "no such data", **options)


def test_a_mistyped_keyword_is_pythons_own_error():
    with pytest.raises(TypeError, match="Did you mean 'captions'"):
        unskew.audit("fairface-search", "no such data", caption="coco")


def test_init_refuses_a_target_for_annotated_data(coco):
    with pytest.raises(UnskewError, match="--target is for classifiers"):
        unskew.init(coco, kind="detect", target="dog")


def test_help_groups_the_options_by_kind(command):
    shared, _, own = command("fix", "--help")[1].partition("\nFor ")
    assert "--uses" in shared and "--captions" not in shared
    assert re.search(r"searches:\s+--captions", own) and re.search(r"detectors:\s+--faces", own)


def test_the_api_reference_is_what_the_docstrings_say():
    written = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["page"]()
    assert (ROOT / "docs" / "api.md").read_text() == written, "Run python docs/make_api.py"


def test_a_benchmarks_tables_replace_its_block_and_nothing_else():
    page = "".join(f"{name}\n<!-- python benchmarks/{name}.py DATA -->\n| old |\n<!-- end -->\n" for name in "ab")
    renewed = publish(page, lambda command: "chatter\n| 1 |\n|---|\nmore\n| 2 |", only="b.py")
    assert renewed == page[: page.rindex("| old |")] + "| 1 |\n|---|\n\n| 2 |\n<!-- end -->\n"


def test_every_table_of_figures_names_a_benchmark_that_exists():
    commands = [block[2] for block in BLOCK.finditer((ROOT / "docs" / "figures.md").read_text())]
    assert commands and all((ROOT / command.split()[0]).is_file() for command in commands)
