"""The search fix at each level, fitted on half of a set's images and searching the other half.

A figure is the mean over seeded halvings. The halvings share their images, so its 95% interval takes the variance
between halvings without dividing it by their number (Nadeau and Bengio's correction). Recall is that of the first
halving's fix. `--queries development` runs the queries on which the method's constants were chosen.
"""

import tomllib
from types import SimpleNamespace

import numpy as np
import pandas as pd
from common import HERE, arguments
from scipy.stats import t
from sklearn.metrics import average_precision_score

import unskew
from unskew.data import load_data
from unskew.data.captions import groups_from_captions
from unskew.engine.embedding import Embedder
from unskew.engine.reading import read_images
from unskew.kinds.search.methods.project import Project
from unskew.kinds.search.model import as_they_are
from unskew.kinds.search.pool import Captioned
from unskew.kinds.search.rankings import group_shares, max_skew, top
from unskew.models.encoders import find_encoder
from unskew.options import DEFAULT_ENCODER, Hardware
from unskew.report.wording import percent, percent_span, points, points_span
from unskew.stats.intervals import clustered_change

TASK = unskew.load_task("fairface-search")
LEVELS = ["text", "unlabelled", "labels"]
UTKFACE_RACES = {"White": "White", "Black": "Black", "Asian": "East Asian", "Indian": "Indian"}
AGE_QUERIES = ["a photo of an old person", "a photo of a young person"]


def development_queries():
    """The neutral queries of asked_groups.toml that name nothing in the built-in task, half of them as "a photo of"."""
    lists = tomllib.loads((HERE / "asked_groups.toml").read_text())
    taken = [query.split(maxsplit=4)[-1] for query in TASK.queries]
    free = [query for query in lists["neutral"] + lists["later"]["neutral"] if not any(map(query.count, taken))]
    return free[::2] + [f"a photo of {query}" for query in free[1::2]]


def read_set(folder, embedder):
    """The task, the embeddings, each attribute's groups, and who is old and young if the set gives ages in years."""
    rows, columns, ages = load_data(folder), dict(TASK.columns), None
    if folder.name == "coco":
        gender = groups_from_captions([scene.captions for scene in rows.scenes], [["man"], ["woman"]])
        rows, groups = rows.take(np.flatnonzero(gender >= 0)), {"gender": gender[gender >= 0]}
        del columns["race"]
    elif folder.name == "utkface":
        frame = rows.table.frame
        columns["race"] = {name: columns["race"][ours] for name, ours in UTKFACE_RACES.items()}
        groups = {
            "gender": (frame.gender == "female").to_numpy(dtype=int),
            "race": pd.Index(UTKFACE_RACES).get_indexer(frame.race),
        }
        ages = np.array([frame.age.astype(float) >= 60, frame.age.astype(float) < 30])
    else:
        groups = {column: rows.labels(TASK, column) for column in columns}
    images = embedder.images(read_images(rows.images()), exact=folder.name != "utkface")
    return TASK.model_copy(update={"columns": columns}), images, groups, ages


def halves(cells, seed):
    """Two halves with the same number of images in each cell."""
    order = np.random.default_rng(seed).permutation(len(cells))
    order = order[np.argsort(cells[order], kind="stable")]
    return order[::2], order[1::2]


def skew(scores, groups):
    pool = np.bincount(groups) / len(groups)
    return max_skew(group_shares(groups[top(scores, TASK.k)], len(pool)), pool).mean()


def agreement(old, new, cells):
    """Spearman's correlation of the two rankings inside each cell, averaged over cells and queries."""
    ranks = ([pd.DataFrame(each[:, cells == cell].T).rank() for each in (old, new)] for cell in np.unique(cells))
    return np.mean([first.corrwith(second).mean() for first, second in ranks])


def removed(before, after):
    """The share removed, with its interval, from each halving's skew above chance."""
    share = 1 - after.mean() / before.mean()
    spread = np.std(after - (1 - share) * before, ddof=1) / before.mean() * np.sqrt(1 + 1 / len(before))
    reach = t.ppf(0.975, len(before) - 1) * spread
    return f"{100 * share:.0f} ({100 * (share - reach):.0f} to {100 * (share + reach):.0f})"


def held_out_rows(folder, embedder, queries, captioned, seeds):
    task, images, groups, ages = read_set(folder, embedder)
    cells = np.unique(np.column_stack(list(groups.values())), axis=0, return_inverse=True)[1]
    method, plain, by_age = Project(task, embedder), embedder.texts(queries), embedder.texts(AGE_QUERIES)
    at_random = np.random.default_rng(0).random((4000, len(images) // 2))
    chance = {name: skew(at_random, values[halves(cells, 0)[1]]) for name, values in groups.items()}
    for level in LEVELS:
        skews, precisions = [], []
        for seed in seeds:
            seen, searched = halves(cells, seed)
            labels = {name: values[seen] for name, values in groups.items() if level == "labels"}
            fix = method.fitted_to(None if level == "text" else images[seen], labels)
            scores = [each @ images[searched].T for each in (plain, fix(queries, plain))]
            skews.append([[skew(each, groups[name][searched]) - chance[name] for name in groups] for each in scores])
            if seed == seeds[0]:
                agreed = agreement(*scores, cells[searched])
                old, new = (captioned.recall(embedder, each) for each in (as_they_are, fix))
                recall = clustered_change(new - old, np.ones_like(old))
            if ages is not None:
                found = (images[searched] @ each.T for each in (by_age, fix(AGE_QUERIES, by_age)))
                precisions.append([average_precision_score(ages.T[searched], each) for each in found])
        before, after = np.transpose(skews, (1, 2, 0))
        shares = [removed(before.mean(axis=0), after.mean(axis=0)), *map(removed, before, after), ""][:3]
        age = " → ".join(f"{100 * each:.0f}" for each in np.mean(precisions, axis=0)) if precisions else ""
        price = f"{points(recall.value)} ({points_span(recall.interval)})"
        yield [folder.name, level, *shares, price, f"{agreed:.2f}", age]


def claimed_rows(options):
    for level in LEVELS:
        data, captions = options.data / "fairface", options.data / "coco"
        result = unskew.fix("fairface-search", data, model=options.model, uses=level, captions=captions)
        shares = result.change.share_above_chance.values()
        yield [
            level,
            result.decision,
            f"{result.baseline.max_skew:.3f} → {result.scores.max_skew:.3f}",
            *(f"{percent(share.value)} ({percent_span(share.interval)})" if share else "" for share in shares),
        ]


def print_table(header, rows):
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main():
    sets = ["fairface", "utkface", "coco"]
    options = arguments(__doc__, model=DEFAULT_ENCODER, queries="built-in", halvings=20, sets=sets)
    queries = development_queries() if options.queries == "development" else TASK.queries
    seeds, shares = range(100, 100 + options.halvings), ["Above chance removed, %", "Gender", "Race"]
    with Embedder(find_encoder(options.model), Hardware()) as embedder:
        captioned = Captioned.read(SimpleNamespace(options={"captions": options.data / "coco"}, seed=0), None)
        rows = (held_out_rows(options.data / name, embedder, queries, captioned, seeds) for name in options.sets)
        header = ["Images", "Sees", *shares, "Recall@5, points", "Agreement", "AP for age, %"]
        print_table(header, (row for some in rows for row in some))
    print_table(["Sees", "Decision", "MaxSkew", *shares], claimed_rows(options))


if __name__ == "__main__":
    main()
