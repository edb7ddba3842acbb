"""Small random models that answer questions about images, and their answers by transformers alone."""

import torch
import transformers

WORDS = "yes Yes no No Is this person man woman a nurse pilot doctor Answer or User Assistant there in the image"
_SPECIAL = [
    "<s>", "<end>", "<pad>", "<image>", "<video>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>",
    "<open>", "<close>", *(f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)),
]  # fmt: skip
_TEXT = {
    "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4,
    "num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2,
}  # fmt: skip
_VISION = {
    "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32,
    "patch_size": 8,
}  # fmt: skip
_IMAGE, _VIDEO, _OPEN, _CLOSE = map(_SPECIAL.index, ("<image>", "<video>", "<open>", "<close>"))


def template(image="<image>", *, image_last=False):
    parts = "message['content']" + "|reverse" * image_last
    return (
        "<s>{% for message in messages %}{{ message['role']|capitalize }}: {% for part in " + parts + " %}"
        "{{ '" + image + "' if part['type'] == 'image' else part['text'] }}{% endfor %}<end>{% endfor %}"
        "{% if add_generation_prompt %}Assistant:{% endif %}"
    )


def tokenizer(**named_tokens):
    """Byte by byte, but with one token for each of `WORDS`, with a space before it or without."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    tokens = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokens += [space + word for word in WORDS.split() for space in ("", "Ġ")]
    vocabulary = {token: number for number, token in enumerate(dict.fromkeys(tokens))}
    inner = Tokenizer(models.BPE(vocabulary, [], ignore_merges=True))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    inner.add_special_tokens(_SPECIAL)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="<end>", pad_token="<pad>", **named_tokens
    )


def _text(model_type, **settings):
    return _TEXT | {"model_type": model_type, "vocab_size": len(tokenizer())} | settings


def _idefics3(text=None, **form):
    config = transformers.Idefics3Config(
        text_config=text or _text("llama"), vision_config=_VISION, image_token_id=_IMAGE, scale_factor=2, pad_token_id=2
    )
    images = transformers.Idefics3ImageProcessor(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    return config, transformers.Idefics3Processor(images, tokenizer(), image_seq_len=4, chat_template=template(**form))


def _llava(text=None):
    config = transformers.LlavaConfig(
        text_config=text or _text("llama"), vision_config=_VISION | {"model_type": "clip_vision_model"},
        image_token_index=_IMAGE, image_seq_length=16,
    )  # fmt: skip
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    return config, transformers.LlavaProcessor(
        images, tokenizer(), patch_size=8, vision_feature_select_strategy="default", num_additional_image_tokens=1,
        chat_template=template(),
    )  # fmt: skip


def _qwen(name, vision, **rope):
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]} | rope
    text = {key: value for key, value in _text("", rope_parameters=rope, head_dim=8).items() if key != "model_type"}
    config = getattr(transformers, f"{name}Config")(
        text_config=text, vision_config={"depth": 2, "num_heads": 2, "patch_size": 4} | vision, image_token_id=_IMAGE,
        video_token_id=_VIDEO, vision_start_token_id=_OPEN, vision_end_token_id=_CLOSE,
    )  # fmt: skip
    images = transformers.Qwen2VLImageProcessor(patch_size=4, size={"shortest_edge": 256, "longest_edge": 1600})
    words = tokenizer(extra_special_tokens={"image_token": "<image>", "video_token": "<video>"})
    return config, getattr(transformers, f"{name}Processor")(
        images, words, transformers.Qwen2VLVideoProcessor(), chat_template=template("<open><image><close>")
    )


def _gemma3():
    config = transformers.Gemma3Config(
        text_config=_text("gemma3_text", head_dim=8, sliding_window=16), vision_config=_VISION, mm_tokens_per_image=4,
        image_token_index=_IMAGE, boi_token_index=_OPEN, eoi_token_index=_CLOSE,
    )  # fmt: skip
    words = tokenizer(extra_special_tokens={"image_token": "<image>", "boi_token": "<open>", "eoi_token": "<close>"})
    images = transformers.Gemma3ImageProcessor(size={"height": 32, "width": 32})
    return config, transformers.Gemma3Processor(images, words, chat_template=template("<open>"), image_seq_length=4)


def _llava_next():
    grids = [[32, 64], [64, 32]]
    config = transformers.LlavaNextConfig(
        text_config=_text("qwen2"), vision_config=_VISION | {"model_type": "clip_vision_model"},
        image_token_index=_IMAGE, image_grid_pinpoints=grids,
    )  # fmt: skip
    images = transformers.LlavaNextImageProcessor(size={"shortest_edge": 32}, crop_size=32, image_grid_pinpoints=grids)
    return config, transformers.LlavaNextProcessor(
        images, tokenizer(), patch_size=8, vision_feature_select_strategy="default", num_additional_image_tokens=1,
        chat_template=template(),
    )  # fmt: skip


def _mllama():
    vision = {
        "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_global_layers": 1,
        "attention_heads": 2, "image_size": 32, "patch_size": 8, "intermediate_layers_indices": [0],
        "vision_output_dim": 32,
    }  # fmt: skip
    text = _text("mllama_text_model", cross_attention_layers=[1])
    config = transformers.MllamaConfig(text_config=text, vision_config=vision, image_token_index=_IMAGE)
    images = transformers.MllamaImageProcessor(size={"height": 32, "width": 32})
    words = tokenizer(extra_special_tokens={"image_token": "<image>"})
    return config, transformers.MllamaProcessor(images, words, chat_template=template())


_NEWER_QWEN = {"hidden_size": 16, "intermediate_size": 24, "out_hidden_size": 32}
BRANCHING = {
    "idefics3": _idefics3,
    "llava": _llava,
    "llava with qwen3": lambda: _llava(_text("qwen3", head_dim=8)),
    "qwen2-vl": lambda: _qwen("Qwen2VL", {"embed_dim": 16, "hidden_size": 32}),
    "qwen2.5-vl": lambda: _qwen("Qwen2_5_VL", _NEWER_QWEN | {"window_size": 16, "fullatt_block_indexes": [1]}),
    "qwen3-vl": lambda: _qwen(
        "Qwen3VL", _NEWER_QWEN | {"num_position_embeddings": 16, "deepstack_visual_indexes": [0]}
    ),
    "llava-next": _llava_next,
}
PLAIN = {
    "gemma3": _gemma3,
    "image last": lambda: _idefics3(image_last=True),
    "sliding window": lambda: _llava(_text("mistral", sliding_window=70)),
    # This has only the parts of a Llama, so nothing but the check against its own forward pass tells.
    "scaled residuals": lambda: _llava(_text("granite", residual_multiplier=0.9)),
    "cross-attention": _mllama,
}


def save_answerer(folder, family="idefics3"):
    torch.manual_seed(0)
    config, processor = (BRANCHING | PLAIN)[family]()
    model = transformers.AutoModelForImageTextToText.from_config(config)
    with torch.no_grad():
        for tensor in model.parameters():
            noise = torch.randn_like(tensor)
            tensor.copy_(noise * tensor[0].numel() ** -0.5 if tensor.ndim > 1 else tensor + 0.1 * noise)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


class Upstream:
    """One question at a time, as transformers' documentation has it."""

    def __init__(self, folder, **settings):
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32).eval()
        self.processor, self.settings = transformers.AutoProcessor.from_pretrained(folder), settings

    def inputs(self, image, question, reply=""):
        messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}]
        text = self.processor.apply_chat_template(messages, add_generation_prompt=True)
        return self.processor(text=text + reply, images=image, return_tensors="pt", **self.settings)

    @torch.no_grad()
    def token_log_probs(self, image, question, reply):
        inputs, start = self.inputs(image, question, reply), self.inputs(image, question)["input_ids"].shape[1]
        log_probs = self.model(**inputs).logits[0, start - 1 : -1].log_softmax(dim=-1)
        return log_probs.gather(1, inputs["input_ids"][0, start:, None])[:, 0]

    def option(self, image, question, option):
        starts = [option, *[f"a {option}"] * (f" a {option}" in question)]
        replies = {space + form for space in ("", " ") for start in starts for form in (start, start.capitalize())}
        return float(torch.stack([self.token_log_probs(image, question, r).sum() for r in replies]).logsumexp(dim=0))

    def caption(self, image, request, most_tokens):
        inputs = self.inputs(image, request)
        tokens = self.model.generate(**inputs, max_new_tokens=most_tokens, do_sample=False)
        return self.processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()
