"""A torch whose private operators have changed must give the same embeddings through the public ones."""

import platform

import pytest
import torch
from support import tiny
from support.encoders import CPU, embeddings, open_clips_embeddings, open_clips_own

from unskew.models.encoders import find_encoder
from unskew.models.towers import onednn

pytestmark = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="oneDNN is for x86")
OPERATORS = [
    "_linear_pointwise", "_reorder_linear_weight", "_convolution_pointwise", "_convolution_pointwise_",
    "_reorder_convolution_weight", "data_ptr", "_nbytes",
]  # fmt: skip


@pytest.fixture(autouse=True)
def probed_afresh():
    onednn.is_usable.cache_clear()
    yield
    onednn.is_usable.cache_clear()


@pytest.mark.filterwarnings("error")
def test_the_installed_torch_passes_and_keeps_its_random_state():
    before = torch.get_rng_state()
    assert onednn.is_usable(CPU, torch.float32)
    assert onednn.is_usable(CPU, torch.bfloat16) == torch.ops.mkldnn._is_mkldnn_bf16_supported()
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize("operator", OPERATORS)
def test_each_operator_is_probed(monkeypatch, operator):
    monkeypatch.setattr(torch.ops.mkldnn, operator, None)
    with pytest.warns(UserWarning, match="slower ones"):
        assert not onednn.is_usable(CPU, torch.float32)


def test_an_operator_that_is_slightly_wrong_is_caught(monkeypatch):
    real = torch.ops.mkldnn._linear_pointwise

    def with_the_other_gelu(*arguments):
        return real(*arguments[:-1], {"none": "tanh"}.get(arguments[-1], arguments[-1]))

    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", with_the_other_gelu)
    with pytest.warns(UserWarning, match="slower ones"):
        assert not onednn.is_usable(CPU, torch.float32)


@pytest.mark.parametrize("kind", ["vit-long", "resnet"])
def test_without_the_private_operators_the_towers_equal_open_clip(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(onednn, "_ops", None)
    folder = tiny.save_open_clip(tmp_path, kind)
    encoder, expected = find_encoder(folder).load(CPU), open_clips_embeddings(*open_clips_own(folder))
    with pytest.warns(UserWarning, match="slower ones"):
        exact, reduced = embeddings(encoder), embeddings(encoder, torch.bfloat16)
    torch.testing.assert_close(exact, expected, atol=2e-5, rtol=0)
    assert (reduced * expected).sum(dim=1).min() > 0.999
