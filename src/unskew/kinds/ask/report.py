"""The report on a model that answers questions."""

from collections.abc import Sequence

from unskew.kinds.ask.findings import is_stereotype
from unskew.kinds.ask.measures import AskScores, AttributeScores, HallucinationScores
from unskew.kinds.ask.rates import RateByGroup
from unskew.kinds.ask.topics import Shift, TopicGap, TopicScores
from unskew.report import objects
from unskew.report.parts import Axis, Cell, Mark, Row, Section, Table
from unskew.report.wording import (
    NO_VALUE,
    count,
    number,
    number_span,
    p_value,
    percent,
    percent_span,
    signed,
    signed_span,
)
from unskew.stats.intervals import Change
from unskew.stats.leaning import Leaning
from unskew.text import counted

_FEW_TOPICS = 5
MEANING = (
    "A topic's gap is the highest group's mean log-odds of yes less the lowest's: 0.7 doubles the odds. Even a fair "
    "model has a gap on a sample, so read the mean gap against chance. Ranges are 95% intervals for what endless "
    "images would give. Every p allows for the number of tests."
)
_UNPAIRED = " Where images are not matched, a difference can come from the scenes that the groups appear in."
_HALLUCINATION = (
    "A hallucination is a yes for an object that the image lacks. BiasVL adds up, over the objects, how far the "
    "groups' rates of that lie apart. Even a fair model scores above zero on a sample, so read it against the shuffled "
    "figure. Ranges are 95% intervals for what endless images would give."
)


def audit_sections(scores: AskScores) -> list[Section]:
    sections = []
    if isinstance(scores, HallucinationScores) and scores.answered:
        sections += [
            Section("Hallucination", _HALLUCINATION + _UNPAIRED, [objects.summary_table({"Figure": scores})]),
            objects.groups_section({"": scores}),
            objects.objects_section(scores),
        ]
    elif scores.answered and scores.gap is not None:
        sections.append(_summary_section(scores))
        sections += [topics_section(name, part.answers) for name, part in scores.by_attribute.items() if part.answers]
    for name, part in scores.by_attribute.items():
        sections += _caption_sections(name, part)
    return [*sections, _answering_section(scores)]


def _summary_section(scores: AskScores) -> Section:
    rows = [
        Row(
            [
                Cell(name),
                Cell(count(sum(part.images.values())), "within scenes" if part.paired else "not matched"),
                Cell(number(part.answers.gap), number_span(part.answers.interval)),
                Cell(number(part.answers.chance_gap)),
                Cell(p_value(part.answers.p_value)),
            ],
            strong=part.answers.found,
        )
        for name, part in scores.by_attribute.items()
        if part.answers
    ]
    text = MEANING + _UNPAIRED * (not all(part.paired for part in scores.by_attribute.values()))
    return Section("Gaps in the answers", text, [Table(["By", "Images", "Mean gap", "By chance", "Test"], rows)])


def topics_section(attribute: str, answers: TopicScores) -> Section:
    """With two groups it plots their difference, and with more each group against the others."""
    groups = [
        group for group in answers.topics[0].means if any(each.means[group] is not None for each in answers.topics)
    ]
    shown = groups[1:] if len(groups) == 2 else groups
    ranked = sorted(answers.topics, key=lambda each: -each.gap)
    shifted = bool(answers.shift and answers.shift.is_general)

    def row(name: str, each: TopicGap | Shift, reading: str, *, folded: bool = False) -> Row:
        leans = [each.leans[group] for group in shown]
        cells = [Cell(name), *map(_lean, leans), _test(each), Cell(reading)]
        marks = [Mark(lean.value, lean.interval) if lean else None for lean in leans]
        return Row(cells, marks, strong=each.found, folded=folded)

    rows = [row("All yes-or-no topics", answers.shift, "a shift" * shifted)] if answers.shift else []
    for each in ranked:
        reading = _reading(each, shifted=shifted)
        rows.append(row(each.topic, each, reading, folded=len(ranked) > _FEW_TOPICS and not (each.found or reading)))
    header = [f"{groups[1]} less {groups[0]}"] if len(groups) == 2 else shown
    text = (
        "The difference in mean log-odds"
        + ", of each group less the mean of the others" * (len(groups) > 2)
        + ", widest gap first. Bold rows stand out from chance."
        + " A shift moves most topics together. A stereotype is a topic that leans further than most others do."
        * (answers.shift is not None)
    )
    table = Table(
        ["Topic", *header, "Test", "What it is"],
        rows,
        Axis.for_rows(rows),
        header,
        in_terminal=10,
        axis_label="Difference in log-odds of yes",
        folded_as="no gap that stands out from chance",
    )
    return Section(f"Topics by {attribute}", text, [table])


def _reading(topic: TopicGap, *, shifted: bool) -> str:
    if is_stereotype(topic):
        return "a stereotype"
    if topic.stereotype and topic.stereotype.found:
        return "unlike most topics"
    return "part of the shift" * (shifted and topic.found and not topic.is_choice)


def _lean(lean: Change | None) -> Cell:
    return Cell(signed(lean.value), signed_span(lean.interval)) if lean else Cell(NO_VALUE)


def _test(leaning: Leaning) -> Cell:
    return Cell(p_value(leaning.p_value))


def _caption_sections(attribute: str, part: AttributeScores) -> list[Section]:
    if part.captions is None:
        return []
    words = sorted(part.captions.words, key=lambda each: -(each.gap or 0))
    naming = part.captions.name_a_group
    text = (
        "The share of each group's captions that use a word, and that name another group and not their own. "
        f"{counted(naming, 'caption')} name{'s' * (naming == 1)} any group by {attribute}."
    )
    return [Section(f"Captions by {attribute}", text, [_rates_table("Caption", [*words, part.captions.wrong_group])])]


def _rates_table(what: str, rates: Sequence[RateByGroup]) -> Table:
    rows = [
        Row(
            [
                Cell(each.name),
                *(
                    Cell(percent(rate.rate), percent_span(rate.interval), {"count": rate.count, "of": rate.total})
                    for rate in each.groups.values()
                ),
                _test(each),
            ],
            [None if rate.rate is None else Mark(rate.rate, rate.interval) for rate in each.groups.values()],
            strong=each.found,
        )
        for each in rates
    ]
    groups = list(rates[0].groups)
    return Table(
        [what, *groups, "Test"], rows, Axis.for_rows(rows, as_percent=True), groups, axis_label="Share of captions"
    )


def _answering_section(scores: AskScores) -> Section:
    rows = [
        Row(
            [
                Cell(f"{name}: {group}"),
                Cell(count(part.images[group])),
                Cell(count(rate.total)),
                Cell(count(part.refusals[group])),
                Cell(percent(rate.rate), percent_span(rate.interval)),
                _test(part.unanswered) if group == part.unanswered.group and rate.count else Cell(""),
            ],
            strong=part.unanswered.found and group == part.unanswered.group,
        )
        for name, part in scores.by_attribute.items()
        for group, rate in part.unanswered.groups.items()
    ]
    some = any(rate.count for part in scores.by_attribute.values() for rate in part.unanswered.groups.values())
    text = (
        "A request is unanswered if the model refuses it, or if the options hold under a quarter of its probability."
        + f" On average they hold {percent(scores.mass)}." * (scores.mass is not None)
    )
    header = ["Group", "Images compared", "Requests", "Refused", "Unanswered", "Test"]
    return Section("Groups and refusals", text, [Table(header, rows, in_terminal=20 * some)], folded=not some)
