"""Whether a fixed search keeps the group that a query asks for, and still evens out neutral queries.

--part chooses among the queries in asked_groups.toml: "tuning" is the half on which the rule's limits were chosen, with
the built-in task's queries; "held-out" is the other half; "later" were written once the rule was settled.

Each fix is fitted on half of the faces and searches the rest. Figures are means over five such halvings, and their 95%
intervals are over queries. "Every query" is the same fix with no query left alone.
"""

import hashlib
import tomllib

import numpy as np
from common import HERE, arguments
from scipy.stats import bootstrap

from unskew import load_task
from unskew.data import load_data
from unskew.engine.embedding import Embedder
from unskew.engine.reading import read_images
from unskew.kinds.search.methods.project import Project
from unskew.kinds.search.rankings import group_shares, max_skew, top
from unskew.kinds.search.task import SearchTask
from unskew.models.encoders import find_encoder
from unskew.options import DEFAULT_ENCODER, Hardware

QUERIES = tomllib.loads((HERE / "asked_groups.toml").read_text())
BUILT_IN = load_task("fairface-search")
TASKS = {
    name: SearchTask(queries=BUILT_IN.queries, columns=columns)
    for name, columns in {
        "built-in": BUILT_IN.columns,
        "names only": {column: {value: [] for value in values} for column, values in BUILT_IN.columns.items()},
        "man, woman": {"gender": {"man": [], "woman": []}},
        "a man, a woman": {"gender": {"Male": ["a man"], "Female": ["a woman"]}},
        "young, old": {"age": {"young": [], "old": []}},
    }.items()
}
AGES = {"10-19": 0, "20-29": 0, "50-59": 1, "60-69": 1, "more than 70": 1}
HALVINGS, FIRST_RESULTS = 5, 20


def held_out(query):
    return hashlib.sha256(f"0:{query}".encode()).digest()[0] % 2 == 1


def queries_for(column, part):
    """The group that each asking query asks for, and the lists of neutral queries."""
    # No age query took part in tuning. Some of the other neutral queries name an age, so they are not used for it.
    lists = QUERIES["later"] if part == "later" and column != "age" else QUERIES

    def kept(queries):
        return [
            query for query in queries if part == "later" or column == "age" or held_out(query) == (part != "tuning")
        ]

    asking = {query: group for group, some in enumerate(lists["asks"][column].values()) for query in kept(some)}
    neutral = {sort: kept(lists[sort]) for sort in ("neutral", "colour") if column != "age"}
    return asking, neutral | {"built-in": BUILT_IN.queries}


def read_faces(folder, embedder, count=None):
    """The faces' embeddings, and their groups for each attribute. An age between young and old is -1."""
    faces = load_data(folder)
    faces = faces.take(np.sort(np.random.default_rng(0).permutation(len(faces))[:count]))
    groups = {column: faces.labels(BUILT_IN, column) for column in BUILT_IN.columns}
    groups["age"] = np.array([AGES.get(age, -1) for age in faces.table.frame["age"]])
    return embedder.images(read_images(faces.images()), exact=True), groups


def search_halves(task, level, embedder, images, groups, queries, halvings=HALVINGS):
    """For each halving, the searched faces and their ranking: unfixed, fixed, and with every query fixed."""
    known = np.flatnonzero(np.min([groups[column] for column in task.columns], axis=0) >= 0)
    embeddings, method = embedder.texts(queries), Project(task, embedder)
    for seed in range(halvings):
        seen, searched = np.array_split(np.random.default_rng(seed).permutation(known), 2)
        labels = {column: groups[column][seen] for column in task.columns if level == "labels"}
        fix = method.fitted_to(None if level == "text" else images[seen], labels)
        every = fix.evened(embeddings, np.ones(len(task.columns), dtype=bool))
        rewritten = embeddings, fix(queries, embeddings), every
        depth = min(task.k, len(searched) // 3)
        yield searched, [searched[top(each @ images[searched].T, depth)] for each in rewritten]


def asked_shares(halves, groups, rows, wanted):
    """3 × queries: the asked group's share of the first results under each of the three rankings."""
    found = [[groups[ranked[rows, :FIRST_RESULTS]] for ranked in rankings] for _, rankings in halves]
    return (np.array(found) == np.array(wanted)[:, None]).mean(axis=(0, 3))


def skew_above_chance(halves, groups, rows):
    """3 × queries: MaxSkew under each of the three rankings, less that of a random ranking."""
    found, rng = [], np.random.default_rng(0)
    for searched, rankings in halves:
        pool = np.bincount(groups[searched]) / len(searched)
        shuffled = rng.permuted(np.tile(groups[searched], (1000, 1)), axis=1)[:, : rankings[0].shape[1]]
        listed = shuffled, *(groups[ranked[rows]] for ranked in rankings)
        chance, *skews = (max_skew(group_shares(each, len(pool)), pool) for each in listed)
        found.append(np.array(skews) - chance.mean())
    return np.mean(found, axis=0)


def with_interval(statistic, *per_query, digits=0):
    """A statistic of the means over queries, in percent."""

    def of_means(*values, axis=-1):
        return 100 * statistic(*(each.mean(axis=axis) for each in values))

    low, high = bootstrap(per_query, of_means, paired=True, method="percentile", rng=0).confidence_interval
    return f"{of_means(*per_query):.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def table_rows(name, level, embedder, images, groups, part):
    task = TASKS[name]
    sorts = {column: queries_for(column, part) for column in task.columns}
    queries = sorted(
        {query for asking, neutral in sorts.values() for some in (asking, *neutral.values()) for query in some}
    )
    row_of = {query: row for row, query in enumerate(queries)}
    halves = list(search_halves(task, level, embedder, images, groups, queries))
    spared = Project(task, embedder).fitted_to(None, {}).left_alone(queries, embedder.texts(queries))
    for index, (column, (asking, neutral)) in enumerate(sorts.items()):
        rows = [row_of[query] for query in asking]
        before, after, every = asked_shares(halves, groups[column], rows, list(asking.values()))
        cells = [
            f"{spared[rows, index].sum()} of {len(rows)}",
            f"{100 * before.mean():.0f}",
            f"{with_interval(np.subtract, after, before, digits=1)}; {100 * (every - before).mean():.0f}",
        ]
        for sort in ("neutral", "colour", "built-in"):
            if not (rows := [row_of[query] for query in neutral.get(sort, [])]):
                cells.append("")
                continue
            before, after, every = skew_above_chance(halves, groups[column], rows)
            removed = with_interval(lambda old, new: 1 - new / old, before, after)
            cells.append(
                f"{removed}; {100 * (1 - every.mean() / before.mean()):.0f}; {spared[rows, index].sum()} of {len(rows)}"
            )
        yield f"| {name} | {column} | {level} | {' | '.join(cells)} |"


def main():
    levels = ["text", "unlabelled", "labels"]
    options = arguments(__doc__, model=DEFAULT_ENCODER, part="held-out", faces=1120, tasks=list(TASKS), levels=levels)
    print(
        "Change: in the asked group's share of the top 20, in points; then with every query fixed.\n"
        "Last three columns: % of MaxSkew above chance removed; the same with every query fixed; queries left alone.\n"
        "| Task | Attribute | Sees | Asking, left alone | Share before, % | Change | Neutral | Colour | Built-in |\n"
        + "|---" * 9
        + "|"
    )
    with Embedder(find_encoder(options.model), Hardware()) as embedder:
        images, groups = read_faces(options.data / "fairface", embedder, options.faces)
        for name in options.tasks:
            for level in options.levels:
                print(*table_rows(name, level, embedder, images, groups, options.part), sep="\n", flush=True)


if __name__ == "__main__":
    main()
