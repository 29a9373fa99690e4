"""Batches that fill a GPU, so that the cost of launching no longer hides the kernels."""

import torchvision
import transformers as hf
from models import text, vision

from case import Case, case


@case
def bert_base() -> Case:
    return text(hf.BertModel(hf.BertConfig()), [(64, 512)])


@case
def resnet50() -> Case:
    return vision(torchvision.models.resnet50(), (128,))
