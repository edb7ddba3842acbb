"""Finding GLIP's checkpoints and its tokenizer."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from unskew.errors import UnskewError
from unskew.models.base import ModelSource
from unskew.models.detectors.base import Detector, DetectorSource, Family
from unskew.models.files import fingerprint, open_repository, require_downloaded

if TYPE_CHECKING:
    import torch

GLIP = Family("GLIP", 0.51, separate_queries=False, reduced_precision=False)

_HUB = "GLIPModel/GLIP"
_RELEASED = {
    "glip-t": "glip_tiny_model_o365_goldg_cc_sbu.pth",
    "glipmodel/glip": "glip_tiny_model_o365_goldg_cc_sbu.pth",
    "glip-l": "glip_large_model.pth",
}
_TOKENIZER_HUB, _VOCABULARY = "google-bert/bert-base-uncased", "vocab.txt"


def find_glip(name: str) -> DetectorSource | None:
    """`glip-t`, `glip-l`, `owner/repository/file.pth` or a local checkpoint; None for any other name."""
    revision = None
    if Path(name).is_file():
        checkpoint = Path(name).absolute()
        name = str(checkpoint)
    else:
        name, at, asked = name.partition("@")
        name = f"{_HUB}/{_RELEASED[name.lower()]}" if name.lower() in _RELEASED else name
        if not name.endswith((".pth", ".pt", ".safetensors")):
            return None
        hub_id, _, filename = name.rpartition("/")
        if Path(hub_id).is_dir() or hub_id.count("/") != 1:
            raise UnskewError(f"There is no checkpoint at {name}.")
        repository = open_repository(hub_id + at + asked, [filename])
        checkpoint, revision = repository.folder / filename, repository.revision

    require_downloaded(checkpoint)
    vocabulary = checkpoint.with_name(_VOCABULARY)
    if not vocabulary.is_file():
        vocabulary = open_repository(_TOKENIZER_HUB, [_VOCABULARY]).folder / _VOCABULARY

    def load(device: torch.device) -> Detector:
        from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

        from unskew.models.detectors.glip.model import Glip
        from unskew.models.weights import read_weights

        weights = read_weights(checkpoint, device)
        if "rpn.head.dyhead_tower.0.b_attn.gamma_v" not in weights:
            raise UnskewError(f"{name} is not a checkpoint of GLIP with deep fusion. GLIP-T (A) is not supported.")
        tokenizer = Tokenizer(models.WordPiece.from_file(str(vocabulary), unk_token="[UNK]"))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
        return Glip(weights.on_device(), tokenizer)

    return DetectorSource(ModelSource(name, load, fingerprint([checkpoint, vocabulary]), revision), GLIP)
