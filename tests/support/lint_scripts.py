"""Small scripts with one known finding each."""

from pathlib import Path

ERROR = """\
import keras
model = keras.Sequential([keras.layers.Dense(10)])
model.compile(loss=keras.losses.CategoricalCrossentropy())
"""
FIXED = ERROR.replace("Crossentropy()", "Crossentropy(from_logits=True)")
WARNING = """\
import keras
model = keras.Sequential([keras.layers.Dense(1)])
model.compile(loss="mse", metrics=["accuracy"])
"""
INFO = """\
from sklearn.preprocessing import StandardScaler
model.fit(StandardScaler().fit_transform(x), y, validation_split=0.1)
"""


def write(files):
    """Writes `{name: text or bytes}` under the working folder."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
