"""Questions and their possible replies as one tree of tokens, in which whatever they share appears once."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

Tokens = tuple[int, ...]
_ROOT = -1


class Branches:
    """`stems` are the questions' tokens. `replies` has, for each question and each option, the option's spellings."""

    def __init__(self, stems: Sequence[Tokens], replies: Sequence[Sequence[Sequence[Tokens]]]) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self.answering: list[int] = []
        """The nodes whose next token belongs to a reply. Only they need the last layer and the output head."""
        self._nodes: dict[tuple[int, int, bool], int] = {}
        self.ends = [self._grow(self._grow(_ROOT, stem[:-1], False), stem[-1:], True) for stem in stems]
        self._shape = len(stems), max(map(len, replies), default=0)
        self._spellings = {
            (question, tokens): option
            for question, options in enumerate(replies)
            for option, spellings in enumerate(options)
            for tokens in spellings
        }
        # For each token of each spelling: the spelling's number, the node that predicts the token, and the token.
        steps = []
        for number, (question, tokens) in enumerate(self._spellings):
            node = self.ends[question]
            for index, token in enumerate(tokens):
                node = self._grow(node, tokens[index - 1 : index] if index else (), True)
                steps.append((number, node, token))
        row_of = {node: row for row, node in enumerate(self.answering)}
        self._steps = _columns([(number, row_of[node], token) for number, node, token in steps], 3)

    def _grow(self, node: int, tokens: Tokens, answering: bool) -> int:
        for token in tokens:
            parent, node = node, self._nodes.setdefault((node, token, answering), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(parent)
                self.depths.append(0 if parent == _ROOT else self.depths[parent] + 1)
                self.answering += [node] * answering
        return node

    @property
    def layout(self) -> list[int]:
        return [*self.parents, *self.ends]

    @property
    def paths(self) -> list[list[int]]:
        return [self.path(end) for end in self.ends]

    def path(self, node: int) -> list[int]:
        """The nodes from the root down to this one."""
        nodes = []
        while node != _ROOT:
            nodes.append(node)
            node = self.parents[node]
        return nodes[::-1]

    def blocks(self, size: int) -> Iterator[tuple[range, list[int], Tensor]]:
        """Runs of nodes, each with the nodes that any of them attends to, and a table of which attends to which.

        Blocks keep the work in proportion to the number of questions, and not to its square.
        """
        for start in range(0, len(self.tokens), size):
            nodes = range(start, min(start + size, len(self.tokens)))
            paths = [self.path(node) for node in nodes]
            column_of = {node: column for column, node in enumerate(sorted(set().union(*paths)))}
            sees = torch.zeros(len(nodes), len(column_of), dtype=torch.bool)
            for row, path in enumerate(paths):
                sees[row, [column_of[node] for node in path]] = True
            yield nodes, list(column_of), sees

    def token_log_probs(self, logits: Tensor) -> Tensor:
        """From the logits at the answering nodes to the log-probability of each token of each spelling, in order."""
        _, rows, tokens = self._steps.to(logits.device)
        return logits[rows, tokens] - logits.logsumexp(dim=-1)[rows]

    def option_log_probs(self, logits: Tensor) -> Tensor:
        """From the logits at the answering nodes to questions × options."""
        zeros = logits.new_zeros(len(self._spellings))
        spelled = zeros.index_add(0, self._steps[0].to(logits.device), self.token_log_probs(logits))
        # A reply that starts with "nurse practitioner" does not also count for the option "nurse".
        shorter, longer = self._extensions.to(logits.device)
        continued = zeros.index_add(0, shorter, (spelled[longer] - spelled[shorter]).exp())
        spelled = spelled + torch.log1p(-continued.clamp(max=1 - torch.finfo().eps))
        places = self._places.to(logits.device)
        table = logits.new_full((*self._shape, int(places[2].max()) + 1), -torch.inf)
        return table.index_put(tuple(places), spelled).logsumexp(dim=-1)

    @cached_property
    def _extensions(self) -> Tensor:
        """Pairs of spellings of one question, where the first is the longest that the second starts with."""
        number_of, pairs = {spelling: number for number, spelling in enumerate(self._spellings)}, []
        for (question, tokens), number in number_of.items():
            starts = ((question, tokens[:length]) for length in reversed(range(1, len(tokens))))
            pairs += [(number_of[start], number) for start in starts if start in number_of][:1]
        return _columns(pairs, 2)

    @cached_property
    def _places(self) -> Tensor:
        """Each spelling's question, its option, and its number among that option's spellings."""
        counts, places = dict[tuple[int, int], int](), []
        for (question, _), option in self._spellings.items():
            counts[question, option] = counts.get((question, option), -1) + 1
            places.append((question, option, counts[question, option]))
        return _columns(places, 3)


def _columns(rows: Sequence[tuple[int, ...]], count: int) -> Tensor:
    return torch.tensor(rows, dtype=torch.int64).view(-1, count).T
