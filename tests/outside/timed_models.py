"""`python timed_models.py FOLDER`: write the SavedModels that are timed, with what Keras says."""

import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers

folder = Path(sys.argv[1])
keras.utils.set_random_seed(0)

hidden = [layers.Dense(64, "relu"), layers.Dense(64, "relu")]
dense = keras.Sequential([keras.Input((30,), name="x"), *hidden, layers.Dense(2, "softmax")])
dense.export(folder / "dense", verbose=False)
np.save(folder / "expected.npy", dense(np.load(folder / "rows.npy").astype("f4")))

# It costs next to nothing, so a request's whole time is what Roost adds.
glance = [layers.Cropping2D(111), layers.Flatten(), layers.Dense(2)]
keras.Sequential([keras.Input((224, 224, 3), name="x"), *glance]).export(
    folder / "image", verbose=False
)
