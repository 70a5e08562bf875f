"""A Keras 3 model on Fashion-MNIST, through NumPy. It needs `pip install keras tensorflow-cpu`.

The servers run the optimizer, so it is always a job:

    paceline run --workers 2 -- python keras_model.py
"""

import argparse
import gzip
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from paceline import arrays

DATA = Path("/usr/share/datasets/fashion-mnist")


def load(directory: Path, part: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    def read(name: str, header: int) -> NDArray[np.uint8]:
        content = gzip.decompress((directory / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 28 * 28), read("labels-idx1", 8)


def make_model() -> Any:
    layers = [
        keras.Input((28 * 28,)),
        keras.layers.Rescaling(1 / 255),
        keras.layers.Dense(256, use_bias=False, name="hidden"),
        keras.layers.BatchNormalization(momentum=0.9, name="norm"),
        keras.layers.Activation("silu"),
        keras.layers.Dense(10, name="output"),
    ]
    return keras.Sequential(layers, name="model")


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a Keras model on Fashion-MNIST.")
    parser.add_argument("--data", type=Path, default=DATA, help="a folder of gzipped IDX files")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=128, help="over all workers")
    options = parser.parse_args()

    images, labels = load(options.data, "train")
    keras.utils.set_random_seed(0)
    model = make_model()
    weights = {variable.path: variable for variable in model.trainable_variables}
    buffers = {variable.path: variable for variable in model.non_trainable_variables}
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    job = arrays.distribute(weights, arrays.SGD(lr=0.02, momentum=0.9), buffers=buffers)

    def follow_job() -> None:
        for name, value in {**job.weights, **job.buffers}.items():
            (weights | buffers)[name].assign(value.copy())  # TensorFlow may keep what it is given.

    for indices in job.batches(len(labels), options.batch_size, steps=options.steps, shuffle=True):
        follow_job()
        with tf.GradientTape() as tape:
            loss = cross_entropy(labels[indices], model(images[indices], training=True))
        gradients = tape.gradient(loss, model.trainable_variables)
        job.push(dict(zip(weights, gradients, strict=True)), buffers)
        job.log(loss=loss)

    def accuracy() -> float:
        follow_job()
        images, labels = load(options.data, "t10k")
        return float(np.mean(np.argmax(model(images), axis=1) == labels))

    test_accuracy = job.once(accuracy)
    job.log(testAccuracy=test_accuracy)
    if job.is_chief:
        print(f"Test accuracy after {job.step} steps: {test_accuracy:.2%}")


if __name__ == "__main__":
    main()
