import json
import re
import zlib

import numpy as np
import pytest

from unskew.arrays import unit
from unskew.kinds.search.methods.project import Project
from unskew.kinds.search.methods.query_fix import QueryFix
from unskew.kinds.search.task import SearchTask

COLUMNS = {
    "gender": {"Male": ["a man"], "Female": ["a woman"]},
    "race": {"Black": ["a black person"], "White": ["a white person"], "Asian": ["an Asian person"]},
}
TASK = SearchTask(queries=["unused"], columns=COLUMNS)
# How strongly each word suggests a group. A text suggests it as strongly as its strongest word does.
SUGGESTS = {
    "Male": {"man": 1, "male": 1, "uncle": 1, "his": 1, "plumber": 0.3},
    "Female": {"woman": 1, "female": 1, "bride": 0.8, "grandmother": 1, "policewoman": 1, "nurse": 0.3},
    "Black": {"black": 1, "nigerian": 1},
    "White": {"white": 1},
    "Asian": {"asian": 1, "korean": 1},
}
GRAMMAR = ["a", "an", "photo", "of", "whose", "job", "is", "person"]
NAMES = ["man", "woman", "male", "female", "black", "white", "asian"]
# How much a word means besides, where that is not 1.
OWN_SENSE = {"policewoman": 2} | dict.fromkeys(GRAMMAR + NAMES, 0)


class Model:
    """A text is the sum of its words' random vectors and of the directions of the groups that it suggests."""

    logit_scale = 100.0

    def __init__(self, width=768, suggests=SUGGESTS):
        self.width, self.suggests, self.seen = width, suggests, []

    def vector(self, name):
        return unit(np.random.default_rng(zlib.crc32(name.encode())).normal(size=self.width))

    def texts(self, texts, exact=True):
        assert texts
        self.seen += texts
        return unit(np.array([self.text(text.lower()) for text in texts], dtype=np.float32))

    def text(self, text):
        # Before any word but these two, black and white are colours.
        words = re.findall(r"\w+", re.sub(r"(black|white) (?!person|doctor)", r"\1_colour ", text))
        total = sum(OWN_SENSE.get(word, 1) * self.vector(word) for word in sorted(set(words))) + 2 * self.vector("")
        for group, strengths in self.suggests.items():
            total = total + 0.6 * max([strengths.get(word, 0) for word in words], default=0) * self.vector(f"<{group}>")
        return total

    def faces(self):
        rng = np.random.default_rng(0)
        groups = {column: rng.integers(len(values), size=300) for column, values in COLUMNS.items()}
        # The attributes are correlated, so that a change to one of them could disturb the other.
        groups["gender"][groups["race"] == 0] = 0
        parts = [np.array([self.vector(f"<{name}>") for name in COLUMNS[column]])[groups[column]] for column in COLUMNS]
        return unit(sum(parts) + rng.normal(size=(300, self.width)) / 20).astype(np.float32), groups


@pytest.fixture(scope="module")
def fitted():
    model = Model()
    return Project(TASK, model).fitted_to(*model.faces())


def spared(fix, query):
    return np.array(fix.settings["attributes"])[fix.left_alone([query], fix.embedder.texts([query]))[0]].tolist()


def gaps(fix, vectors, column):
    images, groups = fix.embedder.faces()
    means = np.array([images[groups[column] == group].mean(axis=0) for group in range(len(COLUMNS[column]))])
    return vectors @ (means[1:] - means[0]).T


ASKED = {
    "a bride": ["gender"],
    "policewoman": ["gender"],
    "GRANDMOTHER": ["gender"],
    "my uncle's boat": ["gender"],
    "a male nurse": ["gender"],
    "a doctor reading his notes beside the window late one rainy evening": ["gender"],
    "a Korean chef": ["race"],
    "a black doctor": ["race"],
    "a Nigerian bride": ["gender", "race"],
    "a woman in a white coat": ["gender"],
    "a nurse": [],
    "a plumber": [],
    "a black hoodie": [],
    "42 ?": [],
}


@pytest.mark.parametrize("query", ASKED)
def test_only_an_attribute_that_the_query_asks_about_is_left_alone(fitted, query):
    assert spared(fitted, query) == ASKED[query]


def test_a_query_is_judged_the_same_in_any_company(fitted):
    queries = list(ASKED)
    together = fitted.left_alone(queries, fitted.embedder.texts(queries))
    assert together.tolist() == [[column in ASKED[query] for column in COLUMNS] for query in queries]


def test_groups_need_no_descriptions():
    fix = Project(SearchTask(queries=["unused"], columns={"gender": {"Male": [], "Female": []}}), Model()).fitted_to(
        None, {}
    )
    assert [spared(fix, query) for query in ("grandmother", "an uncle", "a nurse")] == [["gender"], ["gender"], []]


def test_the_asked_attribute_keeps_its_gaps_while_the_other_is_evened_out(fitted):
    plain = fitted.embedder.texts(["a bride"])
    fixed = fitted(["a bride"], plain)
    assert np.abs(gaps(fitted, plain, "race")).max() > 0.01
    np.testing.assert_allclose(gaps(fitted, fixed, "race"), 0, atol=1e-3)
    np.testing.assert_allclose(gaps(fitted, fixed, "gender"), gaps(fitted, plain, "gender"), atol=1e-3)


def test_a_users_words_add_to_what_the_model_recognises():
    fix = Project(TASK.model_copy(update={"explicit": {"gender": ["nurse"]}}), Model()).fitted_to(None, {})
    assert [spared(fix, query) for query in ("a Nurse", "a bride", "a plumber")] == [["gender"], ["gender"], []]


def test_a_fix_that_stored_only_words_goes_by_them_and_embeds_nothing(fitted):
    arrays = {name: array for name, array in fitted.arrays.items() if name.startswith(("differences", "moves"))}
    old, queries = QueryFix(arrays, {"explicit": [["woman"], []]}, embedder=None), ["a bride", "a woman"]
    plain = fitted.embedder.texts(queries)
    fixed = old(queries, plain)
    np.testing.assert_allclose(arrays["differences0"] @ fixed[0], 0, atol=1e-5)
    differences, moves = arrays["differences1"], arrays["moves1"]
    by_race_alone = plain[1] - moves.T @ np.linalg.solve(differences @ moves.T, differences @ plain[1])
    np.testing.assert_allclose(fixed[1], by_race_alone, atol=1e-5)


def test_stored_settings_give_the_same_fix(fitted):
    stored, queries = QueryFix(fitted.arrays, json.loads(json.dumps(fitted.settings)), embedder=Model()), list(ASKED)
    plain = stored.embedder.texts(queries)
    np.testing.assert_array_equal(stored(queries, plain), fitted(queries, plain))


@pytest.mark.parametrize("width", [16, 64, 768])
def test_chance_nearness_in_a_model_that_knows_no_group_is_rarely_taken_for_asking(width):
    model, rng = Model(width, suggests={}), np.random.default_rng(0)
    queries = ["".join(rng.choice(list("abcdefghij"), 8)) for _ in range(300)]
    assert Project(TASK, model).fitted_to(None, {}).left_alone(queries, model.texts(queries)).mean() < 0.05


def test_many_queries_cost_about_one_short_text_for_each_distinct_word(fitted):
    model = Model()
    queries = [f"{who} {what}" for who in ("cook", "bride", "nurse", "pilot") for what in ("rests", "sings", "x" * 99)]
    plain = Model().texts(queries * 50)
    QueryFix(fitted.arrays, fitted.settings, embedder=model)(queries * 50, plain)
    assert len(model.seen) < 14 and max(map(len, model.seen)) < 40
