import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mmdet_moqt.models.heads.decoder_layer import FoldedCrossAttention, Memory
from mmdet_moqt.models.heads.moq_layer import MoQLayer
from tests.tiny import tiny_model


def test_folded_attention_equals_multi_head_attention():
    folded, stock = FoldedCrossAttention(24, 4), nn.MultiheadAttention(24, 4, batch_first=True)
    with torch.no_grad():
        stock.in_proj_weight[:] = torch.cat(
            [folded.query.weight, folded.key.weight, folded.value.weight]
        )
        stock.in_proj_bias[:] = torch.cat([folded.query.bias, torch.randn(24), folded.value.bias])
    stock.out_proj.load_state_dict(folded.out.state_dict())
    inputs = [torch.randn(2, length, 24, requires_grad=True) for length in (5, 30, 30)]
    blocked = torch.rand(2, 5, 30) < 0.5
    output = folded(inputs[0], Memory(*inputs[1:]), blocked)
    expected, _ = stock(*inputs, attn_mask=blocked.repeat_interleave(4, 0))
    torch.testing.assert_close(output, expected)
    gradients = (torch.autograd.grad(x.square().sum(), inputs) for x in (output, expected))
    torch.testing.assert_close(*gradients)


def test_the_mixture_equals_the_formula():
    layer = MoQLayer(dims=8, num_queries=4, num_experts=3, top_k=None)
    nn.init.normal_(layer.gate.logits.weight)
    decoded, scene = torch.randn(2, 4, 8), torch.randn(2, 8)
    weights = layer.gate.logits(F.relu(layer.gate.hidden(scene))).softmax(-1)
    experts = layer.experts.weight.split(4)
    for image, mixed in enumerate(layer(decoded, scene)):
        terms = zip(weights[image], [decoded[image], *experts], strict=True)
        torch.testing.assert_close(mixed, sum(weight * group for weight, group in terms))


@pytest.mark.parametrize('num_experts', [1, 2, 8])
def test_the_gate_starts_with_most_weight_on_the_decoder(num_experts):
    weights = MoQLayer(16, 4, num_experts, None).gate(torch.rand(3, 16))
    assert weights.shape == (3, num_experts + 1)
    assert weights[:, 0].min() > 0.85


def test_a_sparse_gate_keeps_the_decoder_and_the_best_experts():
    gate = MoQLayer(8, 4, num_experts=4, top_k=2).gate
    gate.logits.bias.data = torch.tensor([-5.0, 1, 3, 0, 2])
    weights = gate(torch.rand(1, 8))[0]
    assert (weights > 0).tolist() == [True, False, True, False, True]
    assert weights.sum().item() == pytest.approx(1)


@pytest.mark.parametrize('attend', [False, True])
def test_the_head_equals_a_plain_decoder_that_resizes_full_masks(attend):
    head = tiny_model({'model.head.num_layers': 4, 'model.head.attend_experts': attend}).head
    x = torch.randn(2, 16, 16, 24)
    pyramid = [torch.randn(2, 16, 2 * scale, 3 * scale) for scale in (1, 2, 4)]

    def masks_of(queries):
        return torch.einsum('bnc,bchw->bnhw', head.mask_embedding(head.norm(queries)), x)

    queries = head.query_content.weight.expand(2, -1, -1)
    predictions = head(x, pyramid)
    torch.testing.assert_close(predictions.mask_logits(0), masks_of(queries))
    for index, (layer, mixture) in enumerate(zip(head.layers, head.mixtures, strict=True)):
        level = pyramid[index % 3]
        small = F.interpolate(masks_of(queries), level.shape[2:], mode='bilinear')
        blocked = small.flatten(2).sigmoid() < 0.5
        blocked[blocked.all(-1)] = False
        position = head.pixel_position(torch.zeros(2, *level.shape[2:], dtype=torch.bool))
        memory = Memory((level + position).flatten(2).mT, level.flatten(2).mT)
        context = (head.query_position.weight, memory, blocked)
        experts = [group.expand(2, -1, -1) for group in mixture.experts.weight.split(5)]
        if attend:
            experts = [layer(expert, *context) for expert in experts]
        groups = torch.stack([layer(queries, *context), *experts])
        queries = torch.einsum('bm,mbnc->bnc', mixture.gate(x.mean((2, 3))), groups)
        torch.testing.assert_close(
            (predictions.mask_logits(index + 1), predictions.class_logits[index + 1]),
            (masks_of(queries), head.classifier(head.norm(queries))),
            atol=1e-4,
            rtol=1e-4,
        )
