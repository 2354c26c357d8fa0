"""The Keras, scikit-learn and JAX fixes, run for real: each program scores better once mllint has fixed it."""

import json
import os
import subprocess
from pathlib import Path
from textwrap import dedent

import pytest

import mllint

PYTHON = Path(__file__).parents[2] / ".venv-frameworks" / "bin" / "python"
pytestmark = [
    pytest.mark.frameworks,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not PYTHON.exists(), reason="run `make test-frameworks`"),
]

DIGITS = """
    import keras
    import numpy as np
    import tensorflow as tf
    from keras import layers
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split
    keras.utils.set_random_seed(0)
    X, y = load_digits(return_X_y=True)
    X = X / 16
    """
FIT = """
    model.fit(X, y, epochs=15, batch_size=64, verbose=0)
    score = model.evaluate(X, y, verbose=0)[1]
    """
PROGRAMS = {
    "from-logits-mismatch": DIGITS + """
    model = keras.Sequential([layers.Dense(32, "relu"), layers.Dense(10)])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    """ + FIT,
    "loss-activation-mismatch": DIGITS + """
    model = keras.Sequential([layers.Dense(32, "relu"), layers.Dense(10, "tanh")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    """ + FIT,
    "softmax-single-unit": DIGITS + """
    y = y % 2
    model = keras.Sequential([layers.Dense(32, "relu"), layers.Dense(1, "softmax")])
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    """ + FIT,
    "lr-extreme": DIGITS + """
    model = keras.Sequential([layers.Dense(32, "relu"), layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.Adam(1.0), "sparse_categorical_crossentropy", metrics=["accuracy"])
    """ + FIT,
    "missing-activation": DIGITS + """
    X = np.random.normal(size=(8000, 2))
    y = X[:, 0] * X[:, 1] > 0
    model = keras.Sequential([layers.Dense(32), layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    """ + FIT,
    "missing-training-flag": DIGITS + """
    model = keras.Sequential([layers.BatchNormalization(momentum=0.0), layers.Dense(1)])
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(X))
    tape.gradient(loss, model.trainable_variables)
    score = float(np.allclose(model.layers[0].moving_mean.numpy(), X.mean(axis=0), atol=1e-3))
    """,
    "shuffle-misaligned": DIGITS + """
    from sklearn.svm import SVC
    np.random.shuffle(X)
    np.random.shuffle(y)
    score = SVC().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
    """,
    "refit-on-test": DIGITS + """
    from sklearn.decomposition import PCA
    from sklearn.svm import SVC
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    pca = PCA(20)
    score = SVC().fit(pca.fit_transform(X_train), y_train).score(pca.fit_transform(X_test), y_test)
    """,
    "train-test-preprocess-skew": DIGITS + """
    from sklearn.svm import SVC
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    score = SVC().fit(X_train * 16, y_train).score(X_test, y_test)
    """,
    "prng-key-reuse": """
    import jax
    key, drawn = jax.random.key(0), set()
    for _ in range(10):
        drawn.add(float(jax.random.normal(key)))
    score = len(drawn) / 10
    """,
    "update-discarded": """
    import jax
    import optax
    optimizer, weight = optax.adam(0.05), jax.numpy.zeros(())
    state = optimizer.init(weight)
    for _ in range(100):
        steps, state = optimizer.update(jax.grad(lambda w: (w - 1) ** 2)(weight), state)
        optax.apply_updates(weight, steps)
    score = 1 - abs(float(weight) - 1)
    """,
    "dropout-on-output": DIGITS + """
    model = keras.Sequential([layers.Dense(32, "relu"), layers.Dense(10), layers.Dropout(0.5), layers.Softmax()])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    score = model.fit(X, y, epochs=15, batch_size=64, verbose=0).history["accuracy"][-1]
    """,
    "metric-task-mismatch": DIGITS + """
    model = keras.Sequential([layers.Dense(32, "relu"), layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["categorical_accuracy"])
    """ + FIT,
    "evaluate-on-train": DIGITS + """
    rows = tf.data.Dataset.from_tensor_slices((X, np.arange(len(X)))).shuffle(2000)
    train, valid = rows.take(900), rows.skip(900)
    model = keras.Sequential([layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(train.batch(300), validation_data=valid.batch(300), verbose=0)
    seen, unseen = (set(next(iter(part.batch(900)))[1].numpy()) for part in (train, valid))
    score = len(unseen - seen) / len(unseen)
    """,
    "missing-step": DIGITS + """
    model = keras.Sequential([layers.Dense(10)])
    optimizer, loss_of = keras.optimizers.Adam(0.05), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    for _ in range(30):
        with tf.GradientTape() as tape:
            loss = loss_of(y, model(X))
        gradients = tape.gradient(loss, model.trainable_weights)
    score = float(np.mean(np.argmax(model(X), axis=1) == y))
    """,
    "shuffle-misaligned.generator": DIGITS + """
    from sklearn.svm import SVC
    rng = np.random.default_rng(0)
    X = rng.permutation(X)
    y = rng.permutation(y)
    score = SVC().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
    """,
    "double-softmax": """
    import flax.linen as nn
    import jax
    import jax.numpy as jnp
    import optax
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.softmax(nn.Dense(10)(x))
    x, y = jnp.eye(10), jnp.arange(10)
    def loss_of(params):
        return optax.softmax_cross_entropy_with_integer_labels(Net().apply(params, x), y).mean()
    params, gradients_of = Net().init(jax.random.key(0), x), jax.jit(jax.grad(loss_of))
    for _ in range(100):
        params = jax.tree.map(lambda weight, slope: weight - 2 * slope, params, gradients_of(params))
    score = float(jnp.exp(-loss_of(params)))
    """,
}  # fmt: skip
# One process runs them all, because importing TensorFlow takes longer than any of them.
RUNNER = """
import json, runpy, sys
print(json.dumps({name: runpy.run_path(name)["score"] for name in sys.argv[1:]}))
"""


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for name, program in PROGRAMS.items():
        buggy, rule = folder / f"{name}.py", name.partition(".")[0]
        buggy.write_text(dedent(program))
        (fixed,) = mllint.fix_all(buggy, accept=lambda step: True, select=[rule]).files.values()
        (folder / f"{name}.fixed.py").write_bytes(fixed)
    environment = {**os.environ, "KERAS_BACKEND": "tensorflow", "KERAS_HOME": str(folder / "keras")}
    command = [PYTHON, "-c", RUNNER, *sorted(os.listdir(folder))]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.parametrize("rule", PROGRAMS)
def test_the_fixed_program_scores_better(rule, scores):
    before, after = scores[f"{rule}.py"], scores[f"{rule}.fixed.py"]
    print(f"{rule}: {before:.2f} -> {after:.2f}")
    assert after > 0.85
    assert after > before + 0.1
