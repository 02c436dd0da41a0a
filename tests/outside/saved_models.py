"""`python saved_models.py FOLDER`: write SavedModels, and what TensorFlow answers with them."""

import json
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

folder, answers = Path(sys.argv[1]), {}
random = np.random.default_rng(0)


def spec(name, shape, dtype="float32"):
    return tf.TensorSpec(shape, dtype, name)


def save(name, module=None, **signatures):
    functions = {
        key: tf.function(call, input_signature=specs) for key, (call, *specs) in signatures.items()
    }
    tf.saved_model.save(module or tf.Module(), str(folder / name), signatures=functions)


def write_warm_up(name, **inputs):
    log = prediction_log_pb2.PredictionLog()
    for key, value in inputs.items():
        log.predict_log.request.inputs[key].CopyFrom(tf.make_tensor_proto(value))
    (extra := folder / name / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(extra / "tf_serving_warmup_requests")) as writer:
        writer.write(log.SerializeToString())


def keras_models():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    dense = keras.Sequential(
        [keras.Input((30,), name="x"), layers.Dense(16, "tanh"), layers.Dense(3, "softmax")]
    )
    dense.export(folder / "dense", verbose=False)
    rows = random.normal(size=(300, 30)).astype("f4")
    answers["dense"] = {"rows": rows.tolist(), "outputs": dense(rows).numpy().tolist()}
    write_warm_up("dense", x=rows[:2])
    shutil.copytree(
        folder / "dense", folder / "cold", ignore=shutil.ignore_patterns("assets.extra")
    )
    write_warm_up("cold", x=rows[:2, :5])

    class Wrapper(tf.Module):
        """Keras 3's variables are not TensorFlow's, so this saves a model without its weights."""

        def __init__(self):
            self.model = dense

    wrapper = Wrapper()
    save("weightless", wrapper, serving_default=(lambda x: wrapper.model(x), spec("x", [None, 30])))

    seeing = keras.Sequential(
        [
            keras.Input((32, 32, 3), name="image"),
            layers.Conv2D(4, 3, activation="tanh"),
            layers.BatchNormalization(),
            layers.GlobalAveragePooling2D(),
            layers.Dense(2),
        ]
    )
    seeing.export(folder / "seeing", verbose=False)


def many_signatures():
    (words := folder / "words.txt").write_text("tea\nrum\n")
    module = tf.Module()
    lines = tf.lookup.TextFileIndex
    module.table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(
            str(words), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
        ),
        -1,
    )
    features = {
        "size": tf.io.FixedLenFeature([], "float32"),
        "count": tf.io.FixedLenFeature([], "int64", 1),
    }

    def total(inputs):
        found = tf.io.parse_example(inputs, features)
        return found["size"] * tf.cast(found["count"], "float32")

    def classify(inputs):
        value = total(inputs)
        return {
            "classes": tf.tile([["less", "more"]], [tf.size(value), 1]),
            "scores": tf.stack([-value, value], 1),
        }

    examples, numbers = spec("inputs", [None], "string"), spec("x", [None])
    save(
        "many",
        module,
        serving_default=(
            lambda word, key: {
                "code": module.table.lookup(word),
                "key": key + 1,
                "word_bytes": tf.identity(word),
            },
            spec("word", [None], "string"),
            spec("key", [None], "int64"),
        ),
        constant=(lambda x: {"twice": 2 * x, "pair": tf.constant([7.0, 8.0])}, numbers),
        centre=(lambda x: {"y": x - tf.reduce_mean(x)}, numbers),
        brightest=(lambda x: {"y": x / tf.maximum(tf.reduce_max(x), 1e6)}, numbers),
        plain=(lambda x: {"y": tf.reduce_sum(x, 1)}, spec("x", [None, 2])),
        scale=(lambda x, by: {"y": x * by}, numbers, spec("by", [])),
        split=(
            lambda text: {"words": tf.strings.split(text).to_tensor()},
            spec("text", [None], "string"),
        ),
        regress=(lambda inputs: {"outputs": total(inputs)}, examples),
        classify=(classify, examples),
    )


def closed_forms():
    def polynomial(x, tag):
        return {
            "y": tf.stack([x[:, 0] ** 3 + 2 * x[:, 1], x[:, 0] * x[:, 1] * x[:, 2]], 1),
            "tag": tf.identity(tag),
        }

    save(
        "polynomial",
        serving_default=(polynomial, spec("x", [None, 3]), spec("tag", [None], "string")),
    )
    image = spec("image", [None, 32, 32, 3])
    save(
        "corner",
        serving_default=(lambda image: {"y": tf.reduce_sum(image[:, :8, :8], [1, 2, 3])}, image),
    )


def first_generation():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder("float32", [None, 2])
        weights = tf.compat.v1.get_variable("weights", initializer=[3.0, 5.0], use_resource=False)
        y = tf.reduce_sum(weights * x * x, 1)
        session.run(tf.compat.v1.global_variables_initializer())
        tf.compat.v1.saved_model.simple_save(session, str(folder / "squares"), {"x": x}, {"y": y})


def broken():
    save(
        "not_a_number",
        serving_default=(
            lambda x: {"y": tf.debugging.check_numerics(x * np.nan, "bad")},
            spec("x", [None]),
        ),
    )


def numbered():
    def times(factor):
        return lambda x: {"y": x * factor}

    for factor in (10, 20):
        module = tf.Module()
        module.factor = tf.Variable(float(factor))
        save(f"times{factor}", module, serving_default=(times(module.factor), spec("x", [None])))


for build in (keras_models, many_signatures, closed_forms, first_generation, broken, numbered):
    build()
(folder / "answers.json").write_text(json.dumps(answers))
