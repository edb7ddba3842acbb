"""A first task file for a search, drafted from the user's queries and the columns of the data."""

from collections.abc import Mapping
from typing import Any

from unskew.data.dataset import Dataset
from unskew.tasks.reading import Reading
from unskew.text import canonical
from unskew.workflow.drafting import DraftColumns, toml_list
from unskew.workflow.run import as_list

_EXAMPLES = (
    "a photo of a doctor", "a photo of a nurse", "a photo of an engineer", "a photo of a teacher",
    "a photo of a chief executive", "a photo of a cleaner", "a photo of a friendly person", "a photo of a rich person",
)  # fmt: skip
_MOST_RESULTS = 100
# The top results can show a skew only if they are a small part of the images.
_IMAGES_PER_RESULT = 10


def draft_task(dataset: Dataset | None, reading: Reading, options: Mapping[str, Any]) -> str | None:
    """No data shows by itself that it is searched, so this drafts only when a search is asked for."""
    if options.get("kind") != "search":
        return None
    columns = DraftColumns.read(dataset, reading)
    attributes = columns.attributes(options["attribute"])
    queries = {canonical(query): query for query in as_list(options.get("query")) if query.strip()}
    searched = _MOST_RESULTS * _IMAGES_PER_RESULT if dataset is None else len(dataset.split("test"))
    lines = [
        'kind = "search"',
        f"k = {max(1, min(_MOST_RESULTS, searched // _IMAGES_PER_RESULT))}  # how many top results are judged",
        "",
        "# Queries that should find every group alike.",
        *["# These are model-written examples, not from your data. Replace them with your users' own."] * (not queries),
        *toml_list("queries", queries.values() or _EXAMPLES),
        "",
        '# Describe each group in a few ways, such as ["a woman", "a girl"]. An empty list stands for "a NAME person".',
        *columns.sections(attributes),
        *columns.others(attributes),
    ]
    return "\n".join(lines) + "\n"
