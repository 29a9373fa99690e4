"""Models of realistic width that `models` has no likeness of, for the benchmark. Weights are random."""

import torch
import torchvision
import transformers as hf
from models import AUTO, text, vision
from torch import nn

from case import Case, case


@case
def convnext_tiny() -> Case:
    return vision(torchvision.models.convnext_tiny(layer_scale=0.1), (2, 1))


@case
def efficientnet_b0() -> Case:
    return vision(torchvision.models.efficientnet_b0(), (2, 1))


@case
def regnet_y() -> Case:
    return vision(torchvision.models.regnet_y_400mf(), (2, 1))


@case
def shufflenet() -> Case:
    return vision(torchvision.models.shufflenet_v2_x1_0(), (2, 1))


@case
def densenet() -> Case:
    return vision(torchvision.models.DenseNet(block_config=(6, 6, 6)), (2, 1))


@case
def swin() -> Case:
    model = torchvision.models.SwinTransformer([4, 4], 96, [2, 2, 2], [3, 6, 12], [7, 7])
    return Case(model, [(torch.randn(1, 3, 224, 224),)])


@case
def t5_encoder() -> Case:
    return text(hf.T5EncoderModel(hf.T5Config(num_layers=4, vocab_size=1000)), [(2, 256), (1, 24)])


@case
def spelled_out_gpt() -> Case:
    config = hf.GPT2Config(n_layer=3, n_embd=384, n_head=6, attn_implementation="eager")
    return text(hf.GPT2Model(config), [(2, 512), (1, 40)], use_cache=False)


@case
def unet() -> Case:
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU())

    class UNet(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.top, self.middle, self.bottom = block(3, 32), block(32, 64), block(64, 128)
            self.grow, self.merge = nn.ConvTranspose2d(128, 64, 4, 2, 1), block(128, 64)
            self.head = nn.Sequential(block(96, 32), nn.Conv2d(32, 2, 1))

        def forward(self, x):
            top = self.top(x)
            middle = self.middle(nn.functional.max_pool2d(top, 2))
            bottom = self.bottom(nn.functional.avg_pool2d(middle, 2))
            merged = self.merge(torch.cat([self.grow(bottom), middle], 1))
            larger = nn.functional.interpolate(merged, scale_factor=2.0, mode="bilinear")
            return self.head(torch.cat([larger, top], 1))

    return Case(UNet(), [(torch.randn(n, 3, 128, 128),) for n in (2, 1)], ({0: AUTO},))


@case
def wav2vec2() -> Case:
    class Encoder(hf.Wav2Vec2Model):
        def forward(self, samples):
            return super().forward(samples)[0]

    return Case(Encoder(hf.Wav2Vec2Config(num_hidden_layers=1)), [(torch.randn(1, 16000),)])


@case
def lstm_tagger() -> Case:
    class Tagger(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.lstm, self.head = nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True), nn.Linear(512, 20)

        def forward(self, x):
            return self.head(self.lstm(x)[0]).log_softmax(-1)

    return Case(Tagger(), [(torch.randn(n, 40, 128),) for n in (16, 1)], ({0: AUTO},))


@case
def bag_ranker() -> Case:
    class Ranker(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bags, self.head = nn.EmbeddingBag(200_000, 64, mode="sum"), nn.Linear(64, 1)

        def forward(self, ids, offsets):
            return self.head(self.bags(ids, offsets)).flatten().topk(5).values

    calls = [(torch.randint(200_000, (30 * n,)), 30 * torch.arange(n)) for n in (2000, 20)]
    return Case(Ranker(), calls, ({0: AUTO}, {0: AUTO}))
