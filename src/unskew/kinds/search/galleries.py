"""The pictures of a search's report."""

from collections.abc import Mapping

import numpy as np

from unskew.arrays import Ints
from unskew.data.dataset import Dataset
from unskew.errors import listing
from unskew.kinds.search.measures import Pool, SearchScores
from unskew.kinds.search.task import SearchTask
from unskew.report.parts import Example

_QUERIES, _FIRST, _MOST, _IN_A_ROW = 2, 3, 24, 6


def first_results(
    task: SearchTask, pool: Pool, rows: Dataset, scores: SearchScores, ranked: Mapping[str, Ints]
) -> dict[str, list[Example]]:
    """For the most skewed queries under each of several rankings: the first results, and the first of every group."""
    skew = np.sum([[query.max_skew for query in part.queries] for part in scores.by_attribute.values()], axis=0)
    galleries = {}
    for query in np.argsort(-skew, kind="stable")[:_QUERIES]:
        for when, ranking in ranked.items():
            found, places, absent = ranking[query], set(range(min(_FIRST, task.k))), list[str]()
            for name, groups in pool.groups.items():
                present, first = np.unique(groups[found], return_index=True)
                places |= set(first.tolist())
                absent += [pool.names[name][group] for group in np.setdiff1d(groups, present)]
            spare = [place for place in range(min(len(found), _MOST)) if place not in places]
            shown = sorted([*places, *spare[: -len(places) % _IN_A_ROW]])[:_MOST]
            title = ", ".join(filter(None, [task.queries[query], when]))
            lacking = f" (no {listing(absent, most=4)} among the first {len(found):,})" if absent else ""
            galleries[title + lacking] = [
                Example(
                    image,
                    f"No. {place + 1}: "
                    + ", ".join(pool.names[name][groups[found[place]]] for name, groups in pool.groups.items()),
                )
                for place, image in zip(shown, rows.take(found[shown]).images(), strict=True)
            ]
    return galleries
