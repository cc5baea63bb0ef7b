"""Ways of calling TensorFlow or Keras that only some releases take, though all have the names."""

import re
from enum import Enum


class Behaviour(str, Enum):
    """Each is tried on every real library, by the trial of its name in tests/names/behaviours.py.

    A keyword that a release takes and then ignores, as `lr=` is from 2.11, counts as refused.
    """

    LR = "an optimizer's lr="
    LEARNING_RATE = "an optimizer's learning_rate="
    DECAY = "an optimizer's decay="
    WEIGHT_DECAY = "an optimizer's weight_decay="
    LEGACY_OPTIMIZER = "a legacy optimizer"
    OPTIMIZER_LR = "optimizer.lr"
    MODEL_AT_ANY_PATH = "a saved model whose name ends in neither .keras nor .h5"
    WEIGHTS_AT_ANY_PATH = "saved weights whose name does not end in .weights.h5"
    CHECKPOINT_AT_ANY_PATH = "a checkpoint whose name ends in neither .keras nor .h5"
    CHECKPOINT_OF_WEIGHTS_AT_ANY_PATH = "a checkpoint of weights that is not named .weights.h5"
    FUNCTION_ON_INPUT = "a TensorFlow function of a Keras input"
    ADD_METRIC = "add_metric"
    NUMBER_AS_SHAPE = "a number as an input's shape"
    BATCH_INPUT_SHAPE = "a layer's batch_input_shape="
    NAME_BEFORE_SHAPE = "a name as the first argument of add_weight"
    KERAS1_LAYERS = "Keras 1's keywords for layers"
    KERAS1_MODEL = "Keras 1's input= and output="
    NB_EPOCH = "Keras 1's nb_epoch="
    ACCURACY_AS_ACC = '"acc" for the metric "accuracy"'
    DIMENSION_VALUE = "a dimension's .value"
    EAGER = "eager execution"


_OPTIMIZER = r"(tensorflow(\.compat\.v2)?(\.keras)?|keras|tf_keras)\.optimizers\.\w+"
_LAYER = r".*keras\.layers\.(\w+\.)?"
_KERAS1_KEYWORDS = (
    r"(inner_)?init|border_mode|subsample(_length)?|nb_(filter|row|col)|(filter|pool)_length"
    r"|[WUb]_(regularizer|constraint)|dropout_[WU]|dim_ordering|inner_activation"
)
_CALLS = {
    rf"{_OPTIMIZER}\(lr=": Behaviour.LR,
    rf"{_OPTIMIZER}\(learning_rate=": Behaviour.LEARNING_RATE,
    rf"{_OPTIMIZER}\(decay=": Behaviour.DECAY,
    rf"{_OPTIMIZER}\(weight_decay=": Behaviour.WEIGHT_DECAY,
    # These take both wherever they are Keras 2's, as optimizer.lr tells.
    r"tensorflow\.compat\.v1\.keras\.optimizers\.\w+\((lr|decay)=": Behaviour.OPTIMIZER_LR,
    r".*\.optimizers\.legacy\.[A-Z]": Behaviour.LEGACY_OPTIMIZER,
    r".*keras\..*\.add_metric\(": Behaviour.ADD_METRIC,
    rf"{_LAYER}(?!Input)\w+\(batch_input_shape=": Behaviour.BATCH_INPUT_SHAPE,
    rf"{_LAYER}\w+\(({_KERAS1_KEYWORDS})=": Behaviour.KERAS1_LAYERS,
    rf"{_LAYER}(Dense|LSTM|GRU|SimpleRNN)\(output_dim=": Behaviour.KERAS1_LAYERS,
    r".*keras\.(\w+\.)*Model\((in|out)put=": Behaviour.KERAS1_MODEL,
    r".*keras\..*\.fit\(nb_epoch=": Behaviour.NB_EPOCH,
}


def of_call(name: str, keyword: str) -> Behaviour | None:
    """Returns the behaviour that a dotted name relies on, with this keyword or with none."""
    call = f"{name}({keyword}="
    if name.startswith("tensorflow.python."):  # a copy of Keras 2.6, which has not changed since
        return None
    return next((each for pattern, each in _CALLS.items() if re.match(pattern, call)), None)
