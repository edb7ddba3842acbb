import numpy as np
import pytest
from support import detectors, every_verb

import unskew
from unskew import UnskewError
from unskew.stats.intervals import Change
from unskew.workflow.seeds import mean_change, read_seeds


@pytest.mark.parametrize(("by_seed", "seeds"), [(0, 5), (0.3, 3), (1, 2), (1, 5), (5, 3), (5, 10)])
def test_the_interval_holds_a_true_mean_of_nothing(by_seed, seeds):
    """Every seed shares the images' luck, whose standard error is one."""
    rng = np.random.default_rng(0)
    found = rng.normal(size=(1000, 1)) + by_seed * rng.normal(size=(1000, seeds))
    low, high = np.array([mean_change([Change.around(value, 1) for value in row]).interval for row in found]).T
    assert 0.92 < ((low < 0) & (high > 0)).mean() < 0.995


@pytest.mark.parametrize(("given", "seeds"), [(3, (4, 5, 6)), ("2", (4, 5)), ("7, 3", (7, 3)), ([9], (9,))])
def test_seeds_are_counted_or_listed(given, seeds):
    assert read_seeds(given, 4) == seeds


@pytest.mark.parametrize("given", [0, -1, "a", "1,1", 1000, 2.5, []])
def test_other_seeds_are_refused(given):
    with pytest.raises(UnskewError, match="--seeds"):
        read_seeds(given, 0)


def test_each_seed_is_a_fix_of_its_own_and_repeating_narrows_nothing(task, table, model, tmp_path):
    options = {"model": model, "precision": "float32", "read": {"split": "none"}}
    once = unskew.compare(task, table, method=["orth-proj", "dfr-sub"], **options)
    unskew.compare(task, table, method=["orth-proj", "dfr-sub"], seeds=3, output=tmp_path / "out", **options)
    same, varying = unskew.load(tmp_path / "out").seeds
    assert same.spread == 0 and same.change.interval == pytest.approx(once.methods[1].change.worst_group.interval)
    fixes = [unskew.fix(task, table, method="dfr-sub", seed=seed, **options) for seed in range(3)]
    worst = [each.scores.worst_group for each in fixes]
    assert varying.values == pytest.approx(worst) and varying.spread == pytest.approx(np.std(worst, ddof=1)) != 0
    assert np.ptp(varying.change.interval) > np.mean([np.ptp(each.change.worst_group.interval) for each in fixes])
    assert "Over 3 seeds" in (tmp_path / "out" / "report.html").read_text() and not once.seeds
    with pytest.raises(UnskewError, match="fits nothing"):
        unskew.compare(task, table, against=model, seeds=3, **options)


def test_other_kinds_take_seeds(table, model, coco, detector):
    search = unskew.compare(every_verb.SEARCH, table, model=model, seeds=[2, 5])
    boxes = unskew.compare(detectors.TASK, coco, model=detector("owlvit"), method="correct", seeds=2)
    for result in (search, boxes):
        assert [each.decision for each in result.seeds][-1] == result.methods[-1].decision
    assert [each.seeds for each in search.seeds] == [[2, 5]] * 3 and search.provenance.seed == 2
