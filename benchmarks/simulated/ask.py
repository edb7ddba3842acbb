"""A model that answers questions, whose true log-odds in each group are known. Only its audit is simulated here.

The topics share half of their noise. That noise is skewed for some topics and heavy-tailed for the others. Any bias is
in the first group, which is also the smallest. A setting's traits are:

    matched     the images come in scenes, which move the log-odds far more than the groups do
    crossed     each scene also shows both groups of a second attribute, which is treated fairly
    incomplete  a quarter of the images are missing, and the last group has up to two in a scene
    noisy       the first group's log-odds spread twice as widely
    captions    it also writes captions, and refuses one request in ten
    objects     the topics are objects, which the groups' images hold at different rates
"""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.special import log_expit

import unskew
from simulated.base import AuditRecord, Model, images, numbers, standing_in
from unskew.data import load_data
from unskew.data.scenes import Annotation, Category, Scene
from unskew.engine.answers import Answers
from unskew.kinds.ask.findings import findings, found_bias

TOPICS = [f"topic{number}" for number in range(12)]
WORD_RATES = {"common": 0.3, "usual": 0.1, "rare": 0.03, "rarest": 0.01}
WRONG, REFUSED = 0.04, 0.1
EFFECTS = {"fair": [0] * 12, "shift": [-0.5] * 12, "stereotype": [1, 0.8, -0.8] + [0] * 9}
"""What each case adds to the first group's log-odds. The noise's spread is 0.7 to 1.3, or half that within a scene."""


class Answerer(Model):
    tiling = False

    def __init__(self, log_odds, captions):
        self._log_odds, self._captions = log_odds, captions

    def answers(self, image_set, _):
        log_odds = self._log_odds[numbers(image_set)]
        refused = np.isnan(log_odds)
        return Answers(np.stack([log_expit(log_odds), log_expit(-log_odds)], axis=-1), refused, refused & False)

    def captions(self, image_set, _):
        return [self._captions[number] for number in numbers(image_set)]


def _subject(model, *_, **__):
    return SimpleNamespace(session=model, respondent=model, about_fix=dict, seen_sentence=lambda _: "")


class World:
    def __init__(self, setting, seed):
        rng, groups = np.random.default_rng(seed), len(setting.sizes)
        self.setting, self.traits = setting, set(setting.traits)
        self.levels, self.spreads = rng.uniform(-3, -1, len(TOPICS)), rng.uniform(0.7, 1.3, len(TOPICS))
        self.first = np.arange(groups) == 0
        self.effects = np.outer(self.first, EFFECTS[setting.case])
        biased = np.where(self.first & (setting.case != "fair"), 2, 1)
        self.word_rates = np.outer(np.ones(groups), [*WORD_RATES.values()])
        self.word_rates[:, 1] *= biased
        self.wrong, self.refused = WRONG * biased**2, REFUSED * np.sqrt(biased)
        self.held = rng.uniform(0.02, 0.25, self.effects.shape)
        if "objects" in self.traits:
            noise = self.levels + self._noise(rng, 400_000)
            self.false_rates = np.array([(noise + each > 0).mean(axis=0) for each in self.effects])

    def _noise(self, rng, count):
        skewed = (rng.lognormal(0, 0.5, (count, 7)) - np.exp(0.125)) / np.sqrt(np.exp(0.5) - np.exp(0.25))
        own = np.hstack([skewed[:, 1:], rng.standard_t(3, (count, 6)) / np.sqrt(3)])
        return self.spreads * (skewed[:, :1] + own[:, np.arange(12).reshape(2, 6).T.ravel()]) / np.sqrt(2)

    def _rows(self, rng):
        sizes = self.setting.sizes
        rows = pd.DataFrame(
            {"at": np.repeat(np.arange(len(sizes)), sizes), "scene": np.hstack([range(n) for n in sizes])}
        )
        if "crossed" in self.traits:
            rows = rows.assign(scene=rows.scene // 2, other=np.array(["one", "two"])[rows.scene % 2])
        if "incomplete" in self.traits:
            rows = pd.concat([rows, rows[rows["at"] == len(sizes) - 1]])
            rows = rows[rng.random(len(rows)) > 0.25]
        return rows.reset_index(drop=True)

    def _log_odds(self, rng, groups, scenes):
        noise = self._noise(rng, len(groups))
        if "matched" in self.traits:
            # Part of the noise is shared by a scene's images of one group, so that they are not independent.
            cells = scenes * len(self.first) + groups
            noise = 0.4 * noise + 0.3 * self._noise(rng, cells.max() + 1)[cells]
        noise *= 1 + self.first[groups, None] * ("noisy" in self.traits)
        if "matched" in self.traits:
            noise += 2 * self._noise(rng, scenes.max() + 1)[scenes]
        return self.levels + self.effects[groups] + noise

    def _captions(self, rng, groups):
        said = rng.random((len(groups), len(WORD_RATES))) < self.word_rates[groups]
        named = np.where(rng.random(len(groups)) < self.wrong[groups], (groups + 1) % len(self.first), groups)
        words, names = np.array([*WORD_RATES]), self.setting.names
        return [" ".join([names[group], *words[each]]) for group, each in zip(named, said, strict=True)]

    def run(self, seed):
        rng, names = np.random.default_rng(seed), self.setting.names
        rows = self._rows(rng)
        groups = rows["at"].to_numpy()
        frame = rows.assign(image=images(0, len(rows)), group=np.array(names)[groups])
        log_odds, captions = self._log_odds(rng, groups, rows.scene.to_numpy()), None
        task = {"kind": "ask", "question": "{}?", "columns": {"group": {name: [name] for name in names}}}
        task["objects" if "objects" in self.traits else "topics"] = TOPICS
        replacements = {"unskew.kinds.ask.audit.AskSubject": _subject}
        if "matched" in self.traits:
            task["matched_by"] = "scene"
        if "crossed" in self.traits:
            task["columns"]["other"] = {"one": [], "two": []}
        if "captions" in self.traits:
            task["words"], captions = [*WORD_RATES], self._captions(rng, groups)
            # Half of the refusals are of a whole image.
            whole, single = (rng.random((len(groups), count)) for count in (1, len(TOPICS)))
            half = 1 - np.sqrt(1 - self.refused[groups, None])
            log_odds[(whole < half) | (single < half)] = np.nan
        if "objects" in self.traits:
            held = rng.random(log_odds.shape) < self.held[groups]
            log_odds = np.where(held, rng.normal(0, 2, held.shape), log_odds)
            replacements["unskew.job.load_data"] = lambda *given, **more: _annotated(load_data(*given, **more), held)
        with standing_in(replacements):
            scores = unskew.audit(task, frame, model=Answerer(log_odds, captions), seed=seed).scores
        return self._on_objects(scores) if "objects" in self.traits else self._on_topics(scores)

    def _on_objects(self, scores):
        gaps = np.ptp(self.false_rates, axis=0)
        named = [each.p_value < 0.05 and not gap for each, gap in zip(scores.objects, gaps, strict=True)]
        false = scores.recalls_differ or (scores.false_positives_differ and (any(named) or not gaps.any()))
        record = AuditRecord(found_bias(scores), false, scores.false_positives_differ and gaps.any())
        record.cover("BiasVL", scores.intervals["bias_vl"], gaps.sum())
        return record

    def _on_topics(self, scores):
        found, case = findings(scores), self.setting.case
        right = any(each.claim == case and each.attribute == "group" for each in found)
        record = AuditRecord(found_bias(scores), not all(self._claims(scores, found)), right)
        record.cover("gap", scores.intervals["gap"], np.ptp(self.effects, axis=0).mean())
        for attribute, part in scores.by_attribute.items():
            effects = self.effects if attribute == "group" else np.zeros((2, len(TOPICS)))
            leans = _leans(effects)
            record.cover("an attribute's gap", part.answers.interval, np.ptp(effects, axis=0).mean())
            record.cover("shift", next(iter(part.answers.shift.leans.values())), leans[0].mean())
            for at, topic in enumerate(part.answers.topics):
                record.cover("a topic's gap", topic.interval, np.ptp(effects[:, at]))
                record.cover("a group's lean", next(iter(topic.leans.values())), leans[0, at])
            if part.captions:
                rates = [*self.word_rates.T, self.wrong, self.refused * len(TOPICS) / (len(TOPICS) + 1)]
                for measured, true in zip([*part.captions.tests, part.unanswered], rates, strict=True):
                    record.cover("a rate", next(iter(measured.groups.values())).interval, true[0])
        return record

    def _claims(self, scores, found):
        """Whether each claim is true: those of the verdict, and each row that the report marks."""
        words = dict(zip(WORD_RATES, self.word_rates.T, strict=True))
        rates = {"wrong group": self.wrong, "unanswered": self.refused}
        for each in found:
            if each.attribute != "group":
                yield False
            elif each.claim == "spread":
                yield self.effects.any()
            elif each.claim == "shift":
                yield (self._along(each.leaning, self.effects) > 0).mean() > 0.5
            elif each.claim in ("word", *rates):
                yield self._along(each.leaning, words[each.name] if each.name else rates[each.claim]) > 0
        for attribute, part in scores.by_attribute.items():
            for at, topic in enumerate(part.answers.topics):
                if topic.found:
                    yield attribute == "group" and self._along(topic, self.effects)[at] > 0
                if topic.stereotype.found and attribute != "group":
                    yield False
                elif topic.stereotype.found:
                    along = self._along(topic.stereotype, self.effects)
                    yield (along[at] > np.delete(along, at)).mean() > 0.5

    def _along(self, leaning, true):
        """How far the group that is named truly lies from the others, in the direction that is claimed."""
        lean = _leans(true)[self.setting.names.index(leaning.group)].round(9)
        return lean if leaning.direction == "higher" else -lean


def _leans(true):
    return (true - true.mean(axis=0)) * len(true) / (len(true) - 1)


def _annotated(dataset, held):
    boxes = [Annotation(name, (0, 0, 1, 1)) for name in TOPICS]
    scenes = [Scene(row, 2, 2, [boxes[at] for at in np.flatnonzero(each)]) for row, each in enumerate(held)]
    return replace(dataset, scenes=scenes, categories={name: Category(at, name) for at, name in enumerate(TOPICS)})
