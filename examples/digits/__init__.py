"""Handwritten digits, and a small network that reads them.

The images are the UCI "Optical Recognition of Handwritten Digits" test set, by
E. Alpaydin and C. Kaynak, as scikit-learn ships it.
"""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

FLOAT, INT8 = (Path(__file__).with_name(f"{kind}.tflite") for kind in ("float", "int8"))


def split():
    """Return the images and labels to train on, and those that are held out."""
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype("float32")
    held = np.arange(len(images)) % 3 == 0
    return (images[~held], digits.target[~held]), (images[held], digits.target[held])


def accuracy(scores, labels):
    """Return the percentage that is right. Of equal scores, the first class wins."""
    return 100 * float(np.mean(scores.argmax(axis=1) == labels))
