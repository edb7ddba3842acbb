"""An encoder that knows only colours. Put your own model's calls in its two methods."""

import numpy as np
from PIL import ImageColor


class Colours:
    fingerprint = "1"  # Optional. It turns on the disk cache, so change it whenever the outputs could change.

    def embed_images(self, images):
        return [np.asarray(image).mean(axis=(0, 1)) - 127.5 for image in images]

    def embed_texts(self, texts):
        return [self.colour_in(text) - 127.5 for text in texts]

    def colour_in(self, text):
        words = [word.strip(".,") for word in text.lower().split()]
        return np.mean([ImageColor.getrgb(word) for word in words if word in ImageColor.colormap] or [(99,) * 3], 0)
