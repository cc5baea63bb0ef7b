"""Ways of calling TensorFlow or Keras that only some releases take, though all have the names."""

from enum import Enum


class Behaviour(Enum):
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
    SAVE_FORMAT = "save_format="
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
