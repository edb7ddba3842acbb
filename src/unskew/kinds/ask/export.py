"""A fixed model that answers, as new weights for transformers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from unskew.errors import UnskewError
from unskew.kinds.ask.methods import METHODS
from unskew.kinds.ask.methods.base import TokenEdit
from unskew.kinds.ask.model import AskSubject
from unskew.models.answerers.base import CONNECTOR_OUTPUT, Question
from unskew.options import Format
from unskew.results.card import Exported
from unskew.workflow.example import example_source, trial_images

_QUESTION = "What is in this picture?"
_RUN = """\
processor = AutoProcessor.from_pretrained(folder)
model = AutoModelForImageTextToText.from_pretrained(folder)


def inputs(image, question):
    messages = [{"role": "user", "content": [{"type": "image", "image": image}, {"type": "text", "text": question}]}]
    return processor.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )


def answer(image, question):
    asked = inputs(image, question)
    tokens = model.generate(**asked, max_new_tokens=60, do_sample=False)
    return processor.decode(tokens[0, asked["input_ids"].shape[1] :], skip_special_tokens=True).strip()


if __name__ == "__main__":
    print(answer(ImageOps.exif_transpose(Image.open(sys.argv[1])).convert("RGB"), sys.argv[2]))
"""


def to_transformers(subject: AskSubject, folder: Path) -> Exported:
    import torch

    from unskew.models.answerers.conversation import Conversation
    from unskew.models.exporting.connector import fold_into_connector

    fixed, session = subject.fixed, subject.session
    assert fixed is not None and session.source.original is not None
    fix = METHODS.of_fix(fixed).restore(fixed.arrays, fixed.manifest.settings["method"], session)
    if (
        type(fix) is not TokenEdit
        or fix.settings.get("instruction")
        or any(e.site != CONNECTOR_OUTPUT for e in fix.edits)
    ):
        raise UnskewError(
            "Only a fix of the connector's output can become weights, and this one acts elsewhere. Run it with "
            "`unskew predict`."
        )
    if not fix.edits:
        raise UnskewError("This fix found nothing to erase, so the fixed model is the base model. Use that.")
    (model, processor), image = session.source.original(), trial_images()[0][1]
    conversation = Conversation(processor, model.config, tiling=subject.tiling)  # this also sets the processor's tiling
    fold_into_connector(model, conversation.inputs(image, _QUESTION), fix.edits[0])
    model.save_pretrained(folder)
    processor.save_pretrained(folder)

    @torch.no_grad()
    def difference(example: dict[str, Any]) -> float:
        def ours(own: Any, dtype: torch.dtype) -> Any:
            encoded, prompt = own.encoder(dtype)(own.prepare(image)), own.prompt([Question(_QUESTION, ())])
            return own.reader(dtype).logits(encoded, prompt, [edit.change(torch.device("cpu")) for edit in fix.edits])

        theirs = example["model"](**example["inputs"](image, _QUESTION)).logits[0, -1]
        return float((theirs - session.worker.call(ours, exact=True)[0]).abs().max())

    about = (
        "The fix is in the connector's weights, so this folder runs wherever the base model does. The weights are "
        f"float32, in which the fix was checked.{'' if subject.tiling else ' Tiling is off, as it was for the fit.'}"
    )
    return Exported(about, example_source(_RUN), "transformers torch torchvision pillow", difference, "transformers")


EXPORTS: dict[Format, Callable[[Any, Path], Exported]] = {"transformers": to_transformers}
