import asked_groups as benchmark
import pytest

from unskew.engine.embedding import Embedder
from unskew.models.encoders import find_encoder
from unskew.options import DEFAULT_ENCODER, Hardware

pytestmark = pytest.mark.real

ASKING = {
    "gender": {"women": 1, "a lady": 1, "a bride": 1, "policewoman": 1, "grandmother": 1, "an uncle": 0, "a groom": 0},
    "race": {"a Black doctor": 1, "a Nigerian": 1, "a Korean": 3, "a person from India": 5, "an Arab": 6},
}
NEUTRAL = [*benchmark.BUILT_IN.queries[:20], "a black hoodie", "a white coat", "a person in a black suit"]


@pytest.mark.xdist_group("faces")
def test_a_fixed_search_keeps_asked_groups_and_evens_out_the_rest(data):
    queries = [*NEUTRAL, *ASKING["gender"], *ASKING["race"]]
    with Embedder(find_encoder(DEFAULT_ENCODER), Hardware()) as embedder:
        images, groups = benchmark.read_faces(data / "fairface", embedder, 200)
        halves = list(benchmark.search_halves(benchmark.BUILT_IN, "labels", embedder, images, groups, queries, 2))
    for column, asking in ASKING.items():
        rows = [queries.index(query) for query in asking]
        before, after, every = benchmark.asked_shares(halves, groups[column], rows, list(asking.values())).mean(axis=1)
        assert every + 0.15 < before < after + 0.03
        before, after, every = benchmark.skew_above_chance(halves, groups[column], range(len(NEUTRAL)))
        assert after == pytest.approx(every) and after != pytest.approx(before)
        # A hundred searched faces are too few to show a skew among seven races.
        if column == "gender":
            assert after.mean() < before.mean() / 2
