"""Asking a model, fixed or not, about new images."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from unskew.data.images import ImageSet
from unskew.errors import UnskewError
from unskew.kinds.ask.model import AskSubject
from unskew.kinds.ask.replies import Replies, questions
from unskew.kinds.ask.task import AskTask
from unskew.models.answerers.base import Question
from unskew.results.output import path_column
from unskew.stats.scores import sigmoid
from unskew.workflow.kind import Predict
from unskew.workflow.run import as_list

# Where yes and no hold less of the probability than this, the reply is likely to be something else, so it is written.
_CLOSED_QUESTION = 0.5


class PredictAnswers(Predict):
    starts_with = b"path,query,answer,score"
    subject: AskSubject

    def __call__(self, images: ImageSet, options: Mapping[str, Any]) -> pd.DataFrame:
        self.subject = self.subject.with_tiling(tiling=not options.get("no_tiling"))
        task = self.task or AskTask.model_validate(self.fixed and self.fixed.manifest.settings["task"])
        paths = path_column([ref.name for ref in images.refs])
        if not (queries := as_list(options.get("query"))):
            return pd.DataFrame({"path": paths} | self._task_columns(task, images))
        if not all(isinstance(query, str) and query.strip() for query in queries):
            raise UnskewError('A --query is empty or is not text. Give a question, such as "Is this person a pilot?"')
        tables = [pd.DataFrame({"path": paths} | each) for each in self._query_columns(task, images, queries)]
        return pd.concat(tables, ignore_index=True)

    def wrote(self, start_of_file: bytes) -> bool:
        return start_of_file.startswith((self.starts_with, b"path,score_", b"path,caption"))

    def _query_columns(self, task: AskTask, images: ImageSet, queries: Sequence[str]) -> list[dict[str, Any]]:
        respondent, (yes, no), found = self.subject.respondent, task.answers, []
        answers = respondent.answers(images, [Question(query, task.answers) for query in queries])
        for query, log_odds, mass in zip(queries, answers.log_odds.T, answers.mass.T, strict=True):
            replies = np.where(log_odds > 0, yes, no).astype(object)
            if len(unclosed := np.flatnonzero(mass < _CLOSED_QUESTION)):
                replies[unclosed] = respondent.captions(images.take(unclosed), query, label="Writing answers")
            found.append({"query": query, "answer": replies, "score": sigmoid(log_odds), "mass": mass})
        return found

    def _task_columns(self, task: AskTask, images: ImageSet) -> dict[str, Any]:
        """With no query, the task's own questions are asked, as in an audit's samples.csv."""
        respondent, columns = self.subject.respondent, dict[str, Any]()
        if task.all_topics:
            replies = Replies.of(task, respondent.answers(images, questions(task)))
            scores = zip(task.all_topics, sigmoid(replies.log_odds).T, strict=True)
            columns |= {f"score_{topic}": column for topic, column in scores} | {"mass": replies.mass.mean(axis=1)}
        if task.caption_request:
            columns["caption"] = respondent.captions(images, task.caption_request)
        return columns
