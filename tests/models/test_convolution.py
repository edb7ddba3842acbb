import pytest
import torch
import torch.nn.functional as F

from unskew.models.towers.convolution import Conv, TokenLinear


@pytest.fixture(autouse=True)
def seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("side", [1, 3])
def test_rounding_keeps_each_channels_mean_on_other_inputs(dtype, side):
    weight, bias, level = torch.randn(48, 64, side, side) / 8, torch.randn(48) * 4, torch.rand(64, 1, 1) * 2
    typical, other = (level + torch.randn(1, 64, 12, 12).relu() / 4 for _ in range(2))
    conv = Conv(weight, bias, dtype)
    conv(typical)

    def shift(rounded_weight, rounded_bias):
        moved = F.conv2d(other, rounded_weight.float() - weight, rounded_bias.float() - bias)
        return moved.mean(dim=(0, 2, 3)).square().mean()

    assert conv.weight.dtype == dtype
    assert shift(conv.weight, conv.bias) < shift(weight.to(dtype), bias.to(dtype)) / 4


@pytest.mark.parametrize(("activation", "plain"), [("none", lambda x: x), ("gelu", F.gelu), ("swish", F.silu)])
def test_a_token_layer_is_a_linear_layer_for_any_number_of_tokens(activation, plain):
    weight, bias = torch.randn(192, 128) / 8, torch.randn(192)
    layer = TokenLinear(weight, bias, torch.float32, activation, scale=1.7)
    for shape in [(1,), (4,), (1, 50), (3, 257), (2, 5, 7)]:
        x = torch.randn(*shape, 256)[..., ::2]
        torch.testing.assert_close(layer(x), plain(1.7 * F.linear(x, weight, bias)), atol=1e-4, rtol=1e-4)
