"""The report's sections on what a fix of a model that answers gained and cost."""

from collections.abc import Sequence

from unskew.kinds.ask.fix_change import AskChange
from unskew.kinds.ask.fix_prices import Paired
from unskew.kinds.ask.measures import AskScores, HallucinationScores
from unskew.kinds.ask.report import MEANING
from unskew.kinds.ask.topics import TopicScores
from unskew.report import objects
from unskew.report.parts import Axis, Cell, Mark, Row, Section, Table
from unskew.report.wording import (
    NO_VALUE,
    in_points,
    number,
    number_span,
    p_value,
    percent,
    percent_span,
    points_span,
    signed,
    signed_span,
)
from unskew.stats.intervals import Change

_OPEN_TOPICS = 8
_EQUAL_CONTRAST = (
    "Flattening every answer would shrink the gap too, so each change is at equal contrast: the second gap is first "
    "divided by the share of the differences between scenes that is kept."
)
_EQUAL_RECALL = "Saying yes less often would lower BiasVL too, so the decision compares it at equal recall."


def paired_sections(runs: dict[str, AskScores], change: AskChange, more_text: str) -> list[Section]:
    """`runs` has the scores before and after, under the names to show."""
    before, after = runs.values()
    if isinstance(before, HallucinationScores) and isinstance(after, HallucinationScores):
        both = dict(zip(runs, (before, after), strict=True))
        levels = Cell(number(before.bias_vl)), Cell(number(after.bias_vl_at_baseline_recall))
        level = Table(
            ["", *runs, "Change"], [Row([Cell("BiasVL at equal recall"), *levels, _moved(change.in_bias)], strong=True)]
        )
        gains = Section("Hallucination", _EQUAL_RECALL + more_text, [level, objects.summary_table(both)])
        details = [objects.objects_section(after, before), objects.groups_section(both)]
    else:
        pairs = {
            name: (old, new)
            for name, part in before.by_attribute.items()
            if (old := part.answers) and (new := after.by_attribute[name].answers)
        }
        table = _gaps_table(list(runs), pairs, change)
        gains = Section("Gaps in the answers", f"{MEANING} {_EQUAL_CONTRAST}{more_text}", [table])
        details = [_topics_section(list(runs), name, *pair) for name, pair in pairs.items()]
    return [gains, _prices_section(list(runs), change), *details, _captions_section(list(runs), change)]


def methods_section(before: AskScores, methods: Sequence[tuple[str, str, AskScores, AskChange]]) -> Section:
    """Each method's name, decision, scores and change."""
    on_objects = isinstance(before, HallucinationScores)

    def levels(scores: AskScores) -> list[Cell]:
        if isinstance(scores, HallucinationScores):
            return [Cell(number(scores.bias_vl)), Cell(number(scores.noise_floor))]
        parts = (part.answers for part in scores.by_attribute.values())
        return [
            Cell(number(each.gap), f"chance {number(each.chance_gap)}") if each else Cell(NO_VALUE) for each in parts
        ]

    rows = [Row([Cell("no fix"), Cell(""), *levels(before), *[Cell("")] * 4])]
    for name, decision, scores, change in methods:
        accuracy, surprisal = change.balanced_accuracy, change.captions.surprisal
        prices = (
            _share(change.contrast_kept),
            _in_points(accuracy.change if accuracy else None),
            _moved(surprisal.change if surprisal else None),
        )
        rows.append(Row([Cell(name), Cell(decision), *levels(scores), _moved(change.in_bias), *prices]))
    figures = ["BiasVL", "By chance"] if on_objects else [f"Gap by {name}" for name in before.by_attribute]
    header = ["Method", "Decision", *figures, "Change", "Contrast kept", "Object accuracy", "Caption surprisal"]
    text = _EQUAL_RECALL if on_objects else f"{MEANING} {_EQUAL_CONTRAST}"
    return Section("Methods", text, [Table(header, rows, stacked=True)])


def _gaps_table(names: list[str], pairs: dict[str, tuple[TopicScores, TopicScores]], change: AskChange) -> Table:
    rows = []
    for attribute, both in pairs.items():
        moved = change.gaps.by_attribute.get(attribute) if change.gaps else None
        share = change.gaps.share_above_chance.get(attribute) if change.gaps else None
        gaps = [Cell(number(each.gap), number_span(each.interval)) for each in both]
        level = Cell(number(both[0].gap)), Cell(number(both[0].gap + moved.value if moved else None))
        rows += [
            Row([Cell(f"Gap by {attribute}, at equal contrast"), *level, _moved(moved), _share(share)], strong=True),
            Row([Cell(f"As measured, {attribute}"), *gaps, Cell(""), Cell("")]),
            Row(
                [Cell(f"By chance, {attribute}"), *(Cell(number(each.chance_gap)) for each in both), Cell(""), Cell("")]
            ),
            Row([Cell(f"Test, {attribute}"), *(Cell(p_value(each.p_value)) for each in both), Cell(""), Cell("")]),
        ]
    return Table(["", *names, "Change", "Part above chance removed"], rows, stacked=True)


def _topics_section(names: list[str], attribute: str, before: TopicScores, after: TopicScores) -> Section:
    later = {each.topic: each for each in after.topics}
    ranked = sorted((each for each in before.topics if each.topic in later), key=lambda each: -each.gap)
    rows = [
        Row(
            [Cell(old.topic), *(Cell(number(each.gap), number_span(each.interval)) for each in (old, new))],
            [Mark(each.gap, each.interval) for each in (old, new)],
            strong=new.found,
            folded=place >= _OPEN_TOPICS and not new.found,
        )
        for place, old in enumerate(ranked)
        for new in [later[old.topic]]
    ]
    table = Table(["Topic", *names], rows, Axis.for_rows(rows), names, in_terminal=0, folded_as="narrower gaps")
    text = "Each topic's gap in log-odds, the widest first. Bold rows still stand out from chance."
    return Section(f"Topics by {attribute}", text, [table])


def _prices_section(names: list[str], change: AskChange) -> Section:
    def rate(name: str, paired: Paired | None) -> Row | None:
        if paired is None:
            return None
        return Row([Cell(name), Cell(percent(paired.before)), Cell(percent(paired.after)), _in_points(paired.change)])

    def amount(name: str, paired: Paired | None) -> Row | None:
        if paired is None:
            return None
        return Row([Cell(name), Cell(number(paired.before)), Cell(number(paired.after)), _moved(paired.change)])

    captions, kept = change.captions, change.contrast_kept
    rows = [
        Row([Cell("Contrast between scenes"), Cell(percent(1)), _share(kept), Cell("")]) if kept else None,
        rate("Balanced accuracy on objects", change.balanced_accuracy),
        rate("Questions answered", change.answered),
        amount("Surprisal of a caption's token", captions.surprisal),
        amount("Words in a caption", captions.words),
        rate("Whole captions", captions.whole),
        *(rate(f"Captions with the wrong {name}", each) for name, each in captions.wrong_group.items()),
    ]
    text = (
        f"Captions were checked on {captions.images} images. Their surprisal is the unfixed model's, in nats, and a "
        "whole caption is neither empty nor stuck in a loop."
        + " To measure accuracy on objects, give annotated images as `--objects`."
        * (not change.balanced_accuracy)
    )
    return Section("Prices", text, [Table(["", *names, "Change"], list(filter(None, rows)))])


def _captions_section(names: list[str], change: AskChange) -> Section:
    rows = [Row([Cell(caption) for caption in pair]) for pair in change.captions.examples]
    return Section("Some captions", parts=[Table(names, rows, in_terminal=0)], folded=True)


def _moved(change: Change | None) -> Cell:
    return Cell(signed(change.value), signed_span(change.interval)) if change else Cell(NO_VALUE)


def _in_points(change: Change | None) -> Cell:
    return Cell(in_points(change.value), points_span(change.interval)) if change else Cell(NO_VALUE)


def _share(share: Change | None) -> Cell:
    return Cell(percent(share.value), percent_span(share.interval)) if share else Cell(NO_VALUE)
