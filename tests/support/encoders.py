"""The same few images and texts, embedded by unskew and by open_clip."""

import open_clip
import torch
import torch.nn.functional as F

from support import tiny
from unskew.engine.runtime import inference

CPU = torch.device("cpu")
TEXTS = ["a red circle.", "a red circle, large.", "a blue square.", "dog"]
IMAGES = [tiny.noise_image(seed, size) for seed, size in enumerate([(48, 40), (37, 91), (20, 20), (131, 64)])]


def embeddings(encoder, dtype=torch.float32):
    with inference():
        pixels = [encoder.prepare(image) for image in IMAGES]
        return torch.cat([encoder.image_encoder(dtype)(pixels), encoder.text_encoder(dtype)(TEXTS)]).cpu()


def open_clips_own(folder):
    model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    return model.eval(), preprocess, open_clip.get_tokenizer(f"local-dir:{folder}")


@torch.no_grad()
def open_clips_embeddings(model, preprocess, tokenizer):
    images = model.encode_image(torch.stack([preprocess(image) for image in IMAGES]))
    return F.normalize(torch.cat([images, model.encode_text(tokenizer(TEXTS))]))
