"""Several fixes of a model that answers, or two such models, on the same questions and images."""

from unskew.data.dataset import Dataset
from unskew.kinds.ask.fix import AskTrial, about_run
from unskew.kinds.ask.fix_change import Bench, require_questions
from unskew.kinds.ask.fix_prices import Annotated
from unskew.kinds.ask.fix_result import AskComparison, AskEntry
from unskew.kinds.ask.model import AskSubject
from unskew.kinds.ask.samples import Samples
from unskew.kinds.ask.task import AskTask
from unskew.workflow.comparing import compare_methods
from unskew.workflow.decision import judge_best
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run
from unskew.workflow.subject import as_fixed, seen_by_fits

_SECOND = "the second model"


def compare(task: AskTask, dataset: Dataset, run: Run) -> AskComparison:
    if run.against is not None:
        return _two_models(task, dataset, run)
    return AskComparison(**compare_methods(AskTrial(task, dataset, run), AskEntry))


def _two_models(task: AskTask, dataset: Dataset, run: Run) -> AskComparison:
    require_questions(task)
    samples, annotated = Samples.select(task, dataset, run), Annotated.read(run, dataset.account)
    models = run.model, run.against
    # A fix that was made without tiles would otherwise be set against a model that sees them.
    fixes = filter(None, (as_fixed(model, "ask") for model in models))
    tiling = not run.options.get("no_tiling") and all(each.manifest.settings["tiling"] for each in fixes)
    first, second = (AskSubject(model, run.hardware, tiling=tiling) for model in models)
    if same_model := first.session.source.fingerprint == second.session.source.fingerprint:
        second.session.close()
        second.session = first.session  # so that the weights are loaded once
    with first.session, second.session:
        bench = Bench(samples, run, first.respondent, first.session, annotated)
        outcome = bench.outcome(bench.observe(second.respondent), same_model=same_model, of=_SECOND)
        source = provenance(task, run, first.session, **about_run(task, first) | samples.provenance())
    judgement = judge_best({_SECOND: outcome.tradeoff})
    return AskComparison(
        decision=judgement.decision,
        verdict=judgement.verdict,
        notes=outcome.notes + seen_by_fits([first, second], samples.images.digests),
        second_model=second.name,
        provenance=source,
        **outcome.fields,
    )
