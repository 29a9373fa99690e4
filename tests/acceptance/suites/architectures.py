"""Many architectures from transformers, torchvision and timm: tiny, with random weights and dynamic sizes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import timm
import torch
import torchvision
import transformers as hf
from torch import nn
from torch.export import Dim

from case import REGISTRY, Case, case

AUTO = Dim.DYNAMIC
WORDS = 120
LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = {**LAYERS, "vocab_size": WORDS, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
DECODER = {**TEXT, "num_key_value_heads": 2, "use_cache": False}
STACKS = {
    "d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 4,
    "decoder_attention_heads": 4, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48,
}  # fmt: skip
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]}
WAVEFORM = {
    **LAYERS, "conv_dim": [16] * 3, "conv_kernel": [10, 3, 2], "conv_stride": [5, 2, 2],
    "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4,
}  # fmt: skip


class Adapter(nn.Module):
    """Names a model's arguments, and keeps some of its results."""

    def __init__(self, model: nn.Module, names: str, results: tuple[Any, ...] = (0,), **fixed: object) -> None:
        super().__init__()
        self.model, self.names, self.results, self.fixed = model, names.split(), results, fixed

    def forward(self, *args):
        output = self.model(**dict(zip(self.names, args, strict=True)), **self.fixed)
        return tuple(output[key] for key in self.results)


def adapted(module: Adapter, calls: list[tuple[Any, ...]], *dynamic: tuple[int, ...]) -> Case:
    """`dynamic` has the dynamic axes of each argument."""
    calibrate(module, calls[0])
    return Case(module, calls, (tuple(dict.fromkeys(axes, AUTO) for axes in dynamic),))


def calibrate(model: nn.Module, args: tuple[Any, ...]) -> None:
    """Batch norms get real statistics, so that every layer shows in the result."""
    norms = [layer for layer in model.eval().modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 0.9
        nn.init.constant_(norm.weight, 0.5)
    if norms:
        with torch.no_grad():
            model(*args)


def table(builders: dict[str, Callable[[], Any]], make_case: Callable[[Any], Case]) -> None:
    for name, build in builders.items():
        REGISTRY[f"architectures.{name}"] = partial(lambda build: make_case(build()), build)


# Text


def words(batch: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length * 3 // 4 :] = 0
    return torch.randint(3, WORDS, (batch, length)), mask


def text(model: nn.Module) -> Case:
    calls = [words(3, 11), words(1, 5), words(2, 37)]
    return adapted(Adapter(model, "input_ids attention_mask"), calls, (0, 1), (0, 1))


def translation(model: nn.Module) -> Case:
    calls = [(*words(n, source), words(n, target)[0]) for n, source, target in ((3, 11, 7), (1, 5, 2), (2, 9, 21))]
    module = Adapter(model, "input_ids attention_mask decoder_input_ids", use_cache=False)
    return adapted(module, calls, (0, 1), (0, 1), (0, 1))


table(
    {
        "albert": lambda: hf.AlbertForMaskedLM(hf.AlbertConfig(**TEXT, embedding_size=16)),
        "roberta": lambda: hf.RobertaForSequenceClassification(hf.RobertaConfig(**TEXT)),
        "mpnet": lambda: hf.MPNetModel(hf.MPNetConfig(**TEXT)),
        "deberta": lambda: hf.DebertaV2Model(
            hf.DebertaV2Config(**TEXT, relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"])
        ),
        "modernbert": lambda: hf.ModernBertModel(
            hf.ModernBertConfig(**TEXT, local_attention=8, cls_token_id=0, sep_token_id=2)
        ),
        "convbert": lambda: hf.ConvBertModel(hf.ConvBertConfig(**TEXT, embedding_size=32)),
        "gpt_neox": lambda: hf.GPTNeoXForCausalLM(hf.GPTNeoXConfig(**TEXT, use_cache=False)),
        "gpt_j": lambda: hf.GPTJForCausalLM(hf.GPTJConfig(**TEXT, rotary_dim=4, use_cache=False)),
        "opt": lambda: hf.OPTForCausalLM(hf.OPTConfig(**TEXT, ffn_dim=48, use_cache=False)),
        "bloom": lambda: hf.BloomForCausalLM(hf.BloomConfig(vocab_size=WORDS, use_cache=False)),
        "gemma2": lambda: hf.Gemma2ForCausalLM(hf.Gemma2Config(**DECODER, head_dim=8, sliding_window=8)),
        "phi3": lambda: hf.Phi3ForCausalLM(hf.Phi3Config(**DECODER)),
        "qwen3": lambda: hf.Qwen3ForCausalLM(hf.Qwen3Config(**DECODER, head_dim=8)),
        "mixtral": lambda: hf.MixtralForCausalLM(hf.MixtralConfig(**DECODER, num_local_experts=4)),
        "qwen2_moe": lambda: hf.Qwen2MoeForCausalLM(
            hf.Qwen2MoeConfig(
                **DECODER, num_experts=6, moe_intermediate_size=16, shared_expert_intermediate_size=16,
                experts_implementation="batched_mm",
            )
        ),
        "deepseek_v3": lambda: hf.DeepseekV3ForCausalLM(
            hf.DeepseekV3Config(
                **TEXT, num_key_value_heads=4, n_routed_experts=8, n_group=2, topk_group=1, num_experts_per_tok=2,
                moe_intermediate_size=16, first_k_dense_replace=1, q_lora_rank=16, kv_lora_rank=8,
                qk_rope_head_dim=4, qk_nope_head_dim=8, v_head_dim=8, use_cache=False,
            )
        ),
    },
    text,
)  # fmt: skip
table(
    {
        "t5": lambda: hf.T5ForConditionalGeneration(
            hf.T5Config(vocab_size=WORDS, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4)
        ),
        "bart": lambda: hf.BartForConditionalGeneration(hf.BartConfig(**STACKS, vocab_size=WORDS)),
        "m2m100": lambda: hf.M2M100ForConditionalGeneration(hf.M2M100Config(**STACKS, vocab_size=WORDS)),
    },
    translation,
)


# Speech


@case
def whisper() -> Case:
    tokens = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2, "decoder_start_token_id": 0}
    config = hf.WhisperConfig(**STACKS, **tokens, vocab_size=WORDS, num_mel_bins=10, max_source_positions=30)
    module = Adapter(hf.WhisperForConditionalGeneration(config), "input_features decoder_input_ids", use_cache=False)
    calls = [(torch.randn(n, 10, 60), words(n, length)[0]) for n, length in ((3, 7), (1, 2), (2, 19))]
    return adapted(module, calls, (0,), (0, 1))


def waveform(model: nn.Module, smallest_batch: int) -> Case:
    calls = [(torch.randn(n, samples),) for n, samples in ((3, 400), (smallest_batch, 173), (2, 1001))]
    return adapted(Adapter(model, "input_values"), calls, (0, 1))


@case
def wav2vec2() -> Case:
    return waveform(hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**WAVEFORM)), 1)


@case
def wavlm() -> Case:
    """PyTorch saves a guard that excludes a batch of 1."""
    return waveform(hf.WavLMModel(hf.WavLMConfig(**WAVEFORM)), 2)


@case
def hifi_gan() -> Case:
    config = hf.SpeechT5HifiGanConfig(
        model_in_dim=10, upsample_initial_channel=32, upsample_rates=[4, 2], upsample_kernel_sizes=[8, 4],
        resblock_kernel_sizes=[3, 7], resblock_dilation_sizes=[[1, 3], [1, 3]], initializer_range=0.1,
    )  # fmt: skip
    calls = [(torch.randn(n, frames, 10),) for n, frames in ((3, 12), (1, 5), (2, 33))]
    return Case(hf.SpeechT5HifiGan(config), calls, ({0: AUTO, 1: AUTO},))


# Images


def images(side: int, resizes: bool) -> list[tuple[torch.Tensor]]:
    """Three batches, of different heights and widths too if the model `resizes`."""
    sizes = ((3, side, side + 32), (1, side + 32, side), (2, side + 64, side + 64))
    return [(torch.randn(n, 3, *(space if resizes else (side, side))),) for n, *space in sizes]


def classifier(model: nn.Module, side: int = 64, resizes: bool = True) -> Case:
    calls = images(side, resizes)
    calibrate(model, calls[0])
    return Case(model, calls, (dict.fromkeys((0, 2, 3) if resizes else (0,), AUTO),))


def pixels(model: nn.Module, results: tuple[Any, ...] = (0,), resizes: bool = True) -> Case:
    return adapted(Adapter(model, "pixel_values", results), images(64, resizes), (0, 2, 3) if resizes else (0,))


def tiny_convnext() -> nn.Module:
    stage = torchvision.models.convnext.CNBlockConfig
    return torchvision.models.ConvNeXt([stage(16, 24, 1), stage(24, 32, 2), stage(32, None, 1)], layer_scale=0.5)


table(
    {
        "convnext": tiny_convnext,
        "densenet": lambda: torchvision.models.DenseNet(8, (2, 2, 2), 16),
        "shufflenet": lambda: torchvision.models.ShuffleNetV2([2, 2, 1], [8, 16, 24, 32, 48]),
        "squeezenet": torchvision.models.squeezenet1_1,
        "efficientnet": lambda: timm.create_model("test_efficientnet"),
        "nfnet": lambda: timm.create_model("test_nfnet"),
    },
    classifier,
)
table(
    {
        "swin": lambda: torchvision.models.SwinTransformer([4, 4], 16, [2, 2], [2, 4], [4, 4]),
        "eva": lambda: timm.create_model("eva02_tiny_patch14_224", img_size=64, patch_size=16, depth=2),
        "mlp_mixer": lambda: timm.models.MlpMixer(img_size=64, num_blocks=2, embed_dim=32),
        "xcit": lambda: timm.create_model("xcit_nano_12_p16_224", img_size=64, depth=1, cls_attn_layers=1),
    },
    partial(classifier, resizes=False),
)


@case
def dinov2() -> Case:
    config = hf.Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=4, image_size=40, patch_size=8)
    return pixels(hf.Dinov2Model(config))


@case
def clip() -> Case:
    config = hf.CLIPConfig(text_config=TEXT, vision_config={**LAYERS, "image_size": 32, "patch_size": 8})
    module = Adapter(hf.CLIPModel(config), "input_ids attention_mask pixel_values", ("logits_per_image",))
    calls = [(*words(n, length), torch.randn(m, 3, 32, 32)) for n, length, m in ((3, 11, 2), (1, 5, 4), (5, 9, 1))]
    return adapted(module, calls, (0, 1), (0, 1), (0,))


# Detection


@case
def detr() -> Case:
    backbone = hf.ResNetConfig(**RESNET, out_features=["stage4"])
    config = hf.DetrConfig(**STACKS, backbone_config=backbone, num_queries=6)
    return pixels(hf.DetrForObjectDetection(config), ("logits", "pred_boxes"))


@case
def deformable_detr() -> Case:
    backbone = hf.ResNetConfig(**RESNET, out_features=["stage3", "stage4"])
    stacks = {**STACKS, "decoder_layers": 2}
    config = hf.DeformableDetrConfig(**stacks, backbone_config=backbone, num_queries=6, num_feature_levels=2)
    return pixels(hf.DeformableDetrForObjectDetection(config), ("logits", "pred_boxes"), resizes=False)


@case
def yolos() -> Case:
    config = hf.YolosConfig(**LAYERS, image_size=[40, 48], patch_size=8, num_detection_tokens=6)
    return pixels(hf.YolosForObjectDetection(config), ("logits", "pred_boxes"))


@case
def region_head() -> Case:
    """The second stage of a Mask R-CNN: suppression, then a mask for each box that is left."""

    class Head(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.features = nn.Conv2d(3, 8, 4, stride=4)
            self.masks = torchvision.models.detection.mask_rcnn.MaskRCNNPredictor(8, 8, 3)

        def forward(self, image, boxes, scores):
            kept = torchvision.ops.nms(boxes, scores, 0.3)
            regions = torchvision.ops.roi_align(self.features(image), [boxes[kept]], 5, 0.25, aligned=True)
            return kept, self.masks(regions).sigmoid()

    def call(side, count):
        corners = torch.rand(count, 2) * side * 0.7
        boxes = torch.cat([corners, corners + 2 + torch.rand(count, 2) * side * 0.5], dim=1)
        return torch.randn(1, 3, side, side + 8), boxes, torch.rand(count)

    return Case(Head(), [call(48, 20), call(32, 7), call(96, 150)], ({2: AUTO, 3: AUTO}, {0: AUTO}, {0: AUTO}))


# Segmentation and dense prediction


@case
def segformer() -> Case:
    config = hf.SegformerConfig(
        depths=[1] * 4, hidden_sizes=[8, 16, 24, 32], num_attention_heads=[1, 2, 2, 4], decoder_hidden_size=16
    )
    return pixels(hf.SegformerForSemanticSegmentation(config))


@case
def upernet() -> Case:
    stages = ["stage1", "stage2", "stage3", "stage4"]
    backbone = hf.ResNetConfig(**RESNET, out_features=stages)
    config = hf.UperNetConfig(backbone_config=backbone, hidden_size=16, use_auxiliary_head=False)
    return pixels(hf.UperNetForSemanticSegmentation(config), resizes=False)


@case
def deeplab() -> Case:
    segmentation = torchvision.models.segmentation
    stem = nn.Sequential(nn.Conv2d(3, 16, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.Conv2d(16, 16, 3, 2, 1))
    backbone = torchvision.models._utils.IntermediateLayerGetter(stem, {"3": "out"})
    return classifier(segmentation.DeepLabV3(backbone, segmentation.deeplabv3.DeepLabHead(16, 5, (2, 4))))


@case
def depth_anything() -> Case:
    backbone = hf.Dinov2Config(
        hidden_size=32, num_hidden_layers=4, num_attention_heads=4, image_size=64, patch_size=8,
        out_indices=[1, 2, 3, 4], reshape_hidden_states=False,
    )  # fmt: skip
    config = hf.DepthAnythingConfig(
        backbone_config=backbone, patch_size=8, reassemble_hidden_size=32, neck_hidden_sizes=[8, 8, 16, 16],
        fusion_hidden_size=16, head_hidden_size=8, initializer_range=0.1,
    )  # fmt: skip
    return pixels(hf.DepthAnythingForDepthEstimation(config), resizes=False)


@case
def swin2sr() -> Case:
    config = hf.Swin2SRConfig(image_size=64, embed_dim=16, depths=[2], num_heads=[2], window_size=4)
    return pixels(hf.Swin2SRForImageSuperResolution(config), resizes=False)
