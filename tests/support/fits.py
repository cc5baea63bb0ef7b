"""As much of Keras as the watcher's hook looks at, for tests in which only the losses differ."""

FILES = {
    "keras/__init__.py": "from keras.src.callbacks.history import History\nfrom keras.fit import *",
    "keras/src/callbacks/history.py": """
class History:
    def __init__(self): self.epoch = []
    def on_epoch_end(self, epoch, logs=None): self.epoch.append(epoch)
""",
    "keras/fit.py": """
from math import inf, nan
import keras
def fit(losses, **metrics):
    history = keras.History()
    for epoch, loss in enumerate(losses):
        history.on_epoch_end(epoch, {**metrics, "loss": loss})
""",
}


def write_keras(folder):
    """Then `from keras import *` gives `fit(losses, **other_metrics)`, `nan` and `inf`."""
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
