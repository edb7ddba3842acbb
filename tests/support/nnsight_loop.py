"""Mediation as an nnsight user would write it: one full forward pass for each patch."""

import numpy as np
import torch
from nnsight import NNsight


class Loop:
    def __init__(self, model):
        self.model = NNsight(model)

    def _module(self, path):
        module = self.model
        for name in path.split("."):
            module = module[int(name)] if name.isdigit() else getattr(module, name)
        return module

    @torch.no_grad()
    def run(self, inputs, keep=(), swap=None, side="input"):
        """The output, and the values at the paths in `keep`. Paths are in the order in which they run."""
        kept, modules = {}, {path: self._module(path) for path in (*keep, *(swap or ()))}
        with self.model.trace(**inputs):
            for path in keep:
                kept[path] = getattr(modules[path], side).clone().save()
            for path, (value, columns) in (swap or {}).items():
                changed = getattr(modules[path], side).clone()
                where = (..., *columns) if isinstance(columns, tuple) else (..., columns)
                changed[where] = value[where]
                setattr(modules[path], side, changed)
            output = self.model.output.save()
        return output, kept

    def sweep(self, base, changed, patches, read, side="input", order=None):
        """Rows for the original, the intervened input, and each patch's direct and indirect run.

        A patch maps paths to the columns that are swapped there, or to a tuple of rows and columns.
        """
        paths = list(dict.fromkeys(path for patch in sorted(patches, key=len, reverse=True) for path in patch))
        paths = sorted(paths, key=order.index) if order else paths
        (before, own), (after, given) = self.run(base, paths, side=side), self.run(changed, paths, side=side)
        rows = [read(before), read(after)]
        for patch in patches:
            for inputs, donor in ((changed, own), (base, given)):
                swap = {path: (donor[path], columns) for path, columns in patch.items()}
                rows.append(read(self.run(inputs, swap=swap, side=side)[0]))
        return torch.stack(rows).numpy()


def up_to_each(paths):
    return [dict.fromkeys(paths[: depth + 1], slice(None)) for depth in range(len(paths))]


def owl_sites(model, tower, module="self_attn.out_proj"):
    layers = getattr(model.owlvit, f"{tower}_model").encoder.layers
    return [f"owlvit.{tower}_model.encoder.layers.{index}.{module}" for index in range(len(layers))]


def effects(rows, groups, absent):
    """From images × rows × objects to the total effect and each patch's (direct, indirect)."""
    gaps = [
        np.abs(
            rows[absent[:, o] & (groups == 0), :, o].mean(axis=0)
            - rows[absent[:, o] & (groups == 1), :, o].mean(axis=0)
        )
        for o in range(absent.shape[1])
        if len(set(groups[absent[:, o]])) == 2
    ]
    outcome = np.mean(gaps, axis=0)
    return outcome[0] - outcome[1], (outcome[0] - outcome[2:]).reshape(-1, 2)


def coco_cases(folder, paths, objects):
    """For each image: itself, itself with its persons black, and which objects it lacks. Read by pycocotools."""
    from PIL import Image
    from pycocotools.coco import COCO

    coco = COCO(folder / "annotations" / "instances_val2017.json")
    for path in paths:
        image = Image.open(folder / path).convert("RGB")
        found, masked = coco.imgToAnns[int(path[-16:-4])], np.array(image)
        for each in (each for each in found if each["category_id"] == 1):
            if each.get("segmentation"):
                masked[coco.annToMask(each) > 0] = 0
            else:
                x, y, width, height = each["bbox"]
                masked[round(y) : round(y + height), round(x) : round(x + width)] = 0
        there = {coco.cats[each["category_id"]]["name"] for each in found}
        yield image, Image.fromarray(masked), [name not in there and name != "person" for name in objects]


def owl_effects(name, folder, samples, objects, intervention, patches_of):
    """`samples` has each image's path and group, as in a trace's samples.csv."""
    import transformers

    model = transformers.OwlViTForObjectDetection.from_pretrained(name).eval()
    processor, patches, rows, absent = transformers.AutoProcessor.from_pretrained(name), patches_of(model), [], []
    loop = Loop(model)
    for who, (image, masked, lacks) in zip(samples.group, coco_cases(folder, samples.path, objects), strict=True):
        first, second = ("a photo of a",) * 2 if intervention == "mask" else (f"a {who} with a", "a person with a")
        base, changed = (
            dict(processor(text=[[f"{opening} {each}" for each in objects]], images=shown, return_tensors="pt"))
            for opening, shown in ((first, image), (second, image if intervention == "replace" else masked))
        )
        rows.append(loop.sweep(base, changed, patches, lambda output: output.logits[0].amax(dim=0)))
        absent.append(lacks)
    return effects(np.stack(rows), (samples.group == "woman").to_numpy().astype(int), np.array(absent))


class AnswererLoop:
    """Each question is a forward pass of its own through transformers' model. `upstream` is an `answerers.Upstream`."""

    def __init__(self, upstream, site="self_attn.o_proj"):
        self.upstream, self.loop = upstream, Loop(upstream.model)
        names = [name for name, _ in upstream.model.named_modules()]
        in_vision = "mlp.fc2" if "mlp" in site else ("self_attn.out_proj", "attn.proj")
        self.vision = [name for name in names if ".vis" in name and name.endswith(in_vision)]
        self.language = [name for name in names if ".vis" not in name and name.endswith(site)]
        tokenizer = upstream.processor.tokenizer
        spellings = (
            [tokenizer.encode(space + form, add_special_tokens=False) for space in ("", " ") for form in forms]
            for forms in (("yes", "Yes", "YES"), ("no", "No", "NO"))
        )
        self.yes, self.no = ([ids[0] for ids in some if len(ids) == 1] for some in spellings)

    def read(self, output):
        return output.logits[0, -1, self.yes].logsumexp(dim=0) - output.logits[0, -1, self.no].logsumexp(dim=0)

    def rows(self, base, changed, sites):
        """`base` and `changed` are an image and a question. A site is a component, its layers and any columns."""
        inputs = [dict(self.upstream.inputs(*each)) for each in (base, changed)]
        if base == changed:  # every patch would put back the values that are there
            return np.repeat(self.read(self.loop.run(inputs[0])[0]).numpy(), 2 + 2 * len(sites))
        own, other = (each["input_ids"][0].tolist() for each in inputs)
        image_end = len(own) - own[::-1].index(self.upstream.model.config.image_token_id)
        image_end += hasattr(self.upstream.processor, "fake_image_token")  # Idefics3 closes an image with this token
        # Up to their first different token two questions about one image have the same values anyway.
        start = next((at for at, (a, b) in enumerate(zip(own, other, strict=False)) if a != b), image_end)
        places = {
            "image": (self.vision, slice(None)),
            "language-image": (self.language, slice(image_end)),
            "language-text": (self.language, slice(start - min(len(own), len(other)), None)),
        }
        patches = [
            {places[part][0][layer]: (places[part][1], columns) for layer in layers} for part, layers, columns in sites
        ]
        return self.loop.sweep(*inputs, patches, self.read, order=[*self.vision, *self.language])

    def effects(self, cases, groups, sites, absent=None):
        """`cases` has, for each image and each question, the base and the changed input."""
        rows = np.array([[self.rows(*pair, sites) for pair in questions] for questions in cases]).transpose(0, 2, 1)
        return effects(rows, np.asarray(groups), np.ones_like(rows[:, 0], bool) if absent is None else absent)


def sites_of(rows, head_width=0):
    """For `AnswererLoop`, the sites of these effects of a trace."""
    return [
        (
            row.component,
            range(0 if row.sweep == "depth" else row.depth - 1, row.depth),
            slice(head_width * (row.head - 1), head_width * row.head) if row.head else slice(None),
        )
        for row in rows
    ]
