"""Two layers of real language models as transformers spells them, with random weights. Run it in bfloat16."""

import torch
import transformers as hf
from models import AUTO
from production import on_device
from torch import nn

from case import Case, case


class States(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        return self.model(ids, mask, use_cache=False)[0] * mask[..., None]


def prompts(config: hf.PretrainedConfig, attention: str = "sdpa") -> Case:
    config.num_hidden_layers, config.vocab_size = 2, 1000
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:2]
    model = on_device(hf.AutoModel.from_config, config, attn_implementation=attention)

    def call(batch, length):
        lengths = torch.linspace(length, length // 2, batch).long()
        return torch.randint(1000, (batch, length)), (torch.arange(length) < lengths[:, None]).long()

    return Case(States(model), [call(8, 512), call(1, 6000)], ({0: AUTO, 1: AUTO},) * 2)


@case
def gemma2() -> Case:
    """Gemma 2 2B: soft caps, which only the spelled-out attention has, heads of 256 and a window."""
    return prompts(hf.Gemma2Config(), "eager")


@case
def mistral() -> Case:
    """Mistral 7B: grouped heads and a window."""
    return prompts(hf.MistralConfig())


@case
def qwen3_moe() -> Case:
    """Qwen3 30B-A3B: each token takes 8 of 128 experts."""
    return prompts(hf.Qwen3MoeConfig(head_dim=128, norm_topk_prob=True))
