"""The training loops of the adapter baselines. Each yields its classifier at even intervals."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unskew.arrays import Floats
from unskew.kinds.classify.classifier import Classifier, Hidden

_STEPS, _CHECKPOINTS, _BATCH = 600, 30, 128
_HIDDEN = 128
_CLASS_SCALE, _CONTRAST_SCALE = 100.0, 10.0
_ANCHORS, _PARTNERS, _NEIGHBOURS = 4, 32, 256
_CENTROID_MEMORY = 0.9


def _train(
    module: nn.Module, loss: Callable[[], Tensor], export: Callable[[], Classifier], rate: float
) -> Iterator[Classifier]:
    optimiser = torch.optim.SGD(module.parameters(), lr=rate, momentum=0.9, weight_decay=5e-5)
    for step in range(1, _STEPS + 1):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
        if step % (_STEPS // _CHECKPOINTS) == 0:
            yield export()


def _draw(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randint(len(rows), (count,))]


def _class_loss(features: Tensor, labels: Tensor, prompts: Tensor) -> Tensor:
    return F.cross_entropy(_CLASS_SCALE * F.normalize(features) @ prompts.T, labels)


def _contrast(anchors: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """Each positive against all the negatives. The last two are anchors × partners × width."""
    near, far = (
        _CONTRAST_SCALE * (F.normalize(x, dim=-1) @ F.normalize(anchors)[..., None])[..., 0]
        for x in (positives, negatives)
    )
    return F.softplus(far.logsumexp(dim=1, keepdim=True) - near).mean()


def _array(tensor: Tensor) -> Floats:
    return tensor.detach().numpy().copy()


class _Adapter(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.down, self.norm, self.up = nn.Linear(width, _HIDDEN), nn.BatchNorm1d(_HIDDEN), nn.Linear(_HIDDEN, width)

    def forward(self, x: Tensor) -> Tensor:
        adapted: Tensor = self.up(self.norm(self.down(x)).relu())
        return adapted

    @torch.no_grad()
    def export(self, images: Tensor, prompts: Tensor) -> Classifier:
        """The best class does not depend on the output's length, so a typical length stands in for normalising."""
        assert self.norm.running_mean is not None and self.norm.running_var is not None
        gain = self.norm.weight * (self.norm.running_var + self.norm.eps).rsqrt()
        weight, bias = (
            self.down.weight * gain[:, None],
            (self.down.bias - self.norm.running_mean) * gain + self.norm.bias,
        )
        rows = _CLASS_SCALE * prompts / self.up(F.linear(images[:512], weight, bias).relu()).norm(dim=1).mean()
        return Classifier.linear(
            _array(rows @ self.up.weight), _array(rows @ self.up.bias), Hidden("relu", _array(weight), _array(bias))
        )


def erm_adapter(images: Tensor, labels: Tensor, prompts: Tensor) -> Iterator[Classifier]:
    adapter, everyone = _Adapter(images.shape[1]), torch.arange(len(images))

    def loss() -> Tensor:
        batch = _draw(everyone, _BATCH)
        return _class_loss(adapter(images[batch]), labels[batch], prompts)

    return _train(adapter, loss, lambda: adapter.export(images, prompts), 1e-3)


class _Mistakes:
    """Anchors are the images that a first model gets wrong; their positives are the same class's that it gets right."""

    def __init__(self, labels: Tensor, predicted: Tensor) -> None:
        right, everyone = predicted == labels, torch.arange(len(labels))
        self.anchors = everyone[~right] if not right.all() else everyone
        members = [labels == label for label in range(int(labels.max()) + 1)]
        self.positives = [everyone[own & right] if (own & right).any() else everyone[own] for own in members]
        self.others = [everyone[~own] for own in members]


def contrastive_adapter(images: Tensor, labels: Tensor, prompts: Tensor) -> Iterator[Classifier]:
    """Zhang and Ré 2022. Negatives are an anchor's nearest neighbours in other classes."""
    adapter, predicted = _Adapter(images.shape[1]), (images @ prompts.T).argmax(dim=1)
    mistakes = _Mistakes(labels, predicted)
    # For the class loss, each class's zero-shot mistakes weigh as much as its successes.
    outcome = 2 * labels + (predicted == labels)
    shares = (torch.bincount(labels)[labels] / torch.bincount(outcome)[outcome]).double()

    def loss() -> Tensor:
        anchors, partners = _draw(mistakes.anchors, _ANCHORS), []
        for anchor in anchors:
            others = _draw(mistakes.others[labels[anchor]], 4 * _NEIGHBOURS)
            nearest = others[(images[others] @ images[anchor]).topk(_NEIGHBOURS).indices]
            partners += [_draw(mistakes.positives[labels[anchor]], _PARTNERS), _draw(nearest, _PARTNERS)]
        batch = torch.multinomial(shares, _BATCH, replacement=True)
        own, paired, classified = adapter(images[torch.cat([anchors, *partners, batch])]).split(
            [_ANCHORS, 2 * _ANCHORS * _PARTNERS, _BATCH]
        )
        return _contrast(own, *paired.view(_ANCHORS, 2, _PARTNERS, -1).unbind(1)) + _class_loss(
            classified, labels[batch], prompts
        )

    return _train(adapter, loss, lambda: adapter.export(images, prompts), 1e-3)


def dps_rns(images: Tensor, labels: Tensor, prompts: Tensor) -> Iterator[Classifier]:
    """You et al. 2024. Positives are drawn afresh and joined by a moving class centroid; negatives are random."""
    head, everyone = nn.Linear(images.shape[1], _HIDDEN, bias=False), torch.arange(len(images))
    nn.init.zeros_(head.weight)
    # The projection is retrained through a low-rank update, for speed.
    basis = torch.linalg.qr(torch.cat([prompts, torch.randn(_HIDDEN, images.shape[1])]).T).Q.T[:_HIDDEN]

    def project(x: Tensor) -> Tensor:
        changed: Tensor = x + head(x)[..., : len(basis)] @ basis
        return changed

    def export() -> Classifier:
        rows = _CLASS_SCALE * (prompts + prompts @ basis.T @ head.weight[: len(basis)])
        return Classifier.linear(_array(rows), np.zeros(len(rows)))

    def erm_loss() -> Tensor:
        batch = _draw(everyone, _BATCH)
        return _class_loss(project(images[batch]), labels[batch], prompts)

    *_, tuned = _train(head, erm_loss, export, 1e-4)
    mistakes = _Mistakes(labels, torch.tensor(tuned.logits(images.numpy()).argmax(axis=1)))
    centroids = torch.stack([project(images[rows]).mean(dim=0).detach() for rows in mistakes.positives])

    def loss() -> Tensor:
        anchors, batch = _draw(mistakes.anchors, 4 * _ANCHORS), _draw(everyone, _BATCH)
        own, classes = project(images[anchors]), labels[anchors]
        positives, negatives = (
            project(images[torch.stack([_draw(pool[label], _PARTNERS // 4) for label in classes])])
            for pool in (mistakes.positives, mistakes.others)
        )
        centroids[classes] = centroids[classes].lerp(positives.detach().mean(dim=1), 1 - _CENTROID_MEMORY)
        calibration = _contrast(own, torch.cat([positives, centroids[classes, None]], dim=1), negatives)
        features, same = F.normalize(project(images[batch])), labels[batch, None] == labels[batch]
        similarity = (features @ features.T * (1 - 2 * same.float())).mean()
        return calibration + similarity + _class_loss(own, classes, prompts) + erm_loss()

    yield from _train(head, loss, export, 1e-4)
