"""A detector that gives each class a colour, and finds it in an image's quarters. Put your own model in `detect`."""

import zlib

import numpy as np


class Quarters:
    fingerprint = "1"  # Optional. It turns on the disk cache, so change it whenever the outputs could change.
    threshold = 0.5  # Optional. It holds where the task sets none.

    def detect(self, image, classes):
        x, y = image.width // 2, image.height // 2
        boxes, scores, labels = [], [], []
        for box in [(left, top, left + x, top + y) for left in (0, x) for top in (0, y)]:
            colour = np.asarray(image.crop(box)).mean(axis=(0, 1))
            for name in classes:
                wanted = list(zlib.crc32(name.encode()).to_bytes(4))[:3]
                boxes.append(box)  # left, top, right and bottom, in pixels
                scores.append(np.exp(-np.abs(colour - wanted).mean() / 70))
                labels.append(name)
        return boxes, scores, labels
