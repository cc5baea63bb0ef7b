"""The steps of `fit`, `evaluate` and `predict`. Each replica takes its share of a batch."""

from __future__ import annotations

import itertools
from typing import Any, Iterator

import keras
import tensorflow as tf
from keras.src.backend.tensorflow import trainer

from tfcontainer.diagnosis import versions
from tfcontainer.training.keras3 import shares
from tfcontainer.training.keras3.batches import Batches
from tfcontainer.training.keras3.patching import Function, is_made_under, replaces
from tfcontainer.training.keras3.shares import Share
from tfcontainer.training.messages import say_once
from tfcontainer.training.workers import workers_of


def adapt(strategy: Any) -> None:
    class WholeBatches:
        """All that Keras's iterator asks of a strategy."""

        @staticmethod
        def experimental_distribute_dataset(dataset: Any) -> Batches:
            return Batches(dataset, workers_of(strategy))

    @replaces(trainer.TFEpochIterator, "__init__")
    def iterate(original: Function, iterator: Any, **options: Any) -> None:
        if options.get("distribute_strategy") is strategy:
            options["distribute_strategy"] = WholeBatches
        original(iterator, **options)

    @replaces(keras.Model, "compile")
    def compile(original: Function, model: Any, *arguments: Any, **options: Any) -> None:
        if not is_made_under(strategy, model):
            original(model, *arguments, **options)
            return
        with strategy.scope():  # as Keras 2 does
            original(model, *arguments, **options)
        if getattr(model.optimizer, "_distribution_strategy", strategy) is not strategy:
            raise ValueError("make the optimizer under training.strategy().scope(), as the model.")

    @replaces(keras.Model, "_maybe_symbolic_build")
    def build(original: Function, model: Any, iterator: Any = None, data_batch: Any = None) -> None:
        if iterator is not None and is_made_under(strategy, model):
            # Keras would read a batch for its shapes, which changes the first epoch's order.
            specs = iterator._distributed_dataset.element_spec
            iterator, data_batch = None, keras.tree.map_structure(_own_spec, specs)
        original(model, iterator, data_batch)

    for kind, make in [("train", _fitting), ("test", _fitting), ("predict", _predicting)]:
        _replace_maker(strategy, kind, make)


def _replace_maker(strategy: Any, kind: str, make: Function) -> None:
    @replaces(keras.Model, f"make_{kind}_function")
    def make_function(original: Function, model: Any, force: bool = False) -> Any:
        if not is_made_under(strategy, model):
            return original(model, force)
        if force or getattr(model, f"{kind}_function") is None:
            setattr(model, f"{kind}_function", make(model, getattr(model, f"{kind}_step")))
        return getattr(model, f"{kind}_function")


def _own_spec(spec: Any) -> Any:
    if isinstance(spec, tf.OptionalSpec):
        return None
    if hasattr(spec, "_value_specs"):  # of a dataset that the program has distributed
        return spec._value_specs[0]
    return spec if hasattr(spec, "shape") else None


def _fitting(model: Any, step: Function) -> Function:
    """Returns a function for `fit` or `evaluate`, which takes an iterator and returns logs."""
    strategy = model.distribute_strategy

    def on_share(share: Share, data: Any) -> Any:
        logs = step(data) if share.copies is None else counted_once(share, data)
        _check_losses(model)
        return tf.nest.map_structure(lambda log: shares.for_averaging(share, log), logs)

    def counted_once(share: Share, data: Any) -> Any:
        # Where every replica has the whole batch, only the first may count it.
        tallies = [variable.value for variable in model.metrics_variables]
        before = [tf.identity(tally) for tally in tallies]
        logs = step(data)
        for tally, value in zip(tallies, before):
            tally.assign(tf.where(share.is_spare, value, tally))
        return logs

    def on_batch(batch: Any) -> Any:
        logs = _run(strategy, on_share, batch)
        with strategy.scope():
            if isinstance(logs, dict) and logs:
                totals = model.get_metrics_result()
                if set(totals) == set(logs):
                    return totals
            return tf.nest.map_structure(lambda log: strategy.reduce("MEAN", log, None), logs)

    run = _Compiled(model, on_batch)

    def function(iterator: Iterator[Any]) -> Any:
        logs = run(next(iterator), iterator)
        for batch in itertools.islice(iterator, model.steps_per_execution - 1):
            logs = run(batch, iterator)
        return logs

    return function


def _check_losses(model: Any) -> None:
    """Nothing shows whether the program's own code takes a sum over the batch, or a mean."""
    methods = ("train_step", "compute_loss")
    if any(getattr(type(model), name) is not getattr(keras.Model, name) for name in methods):
        say_once(
            "note: the workers' gradients are added up. So the model's own code must pass each "
            "term of its loss through a keras.losses.Loss or tf.nn.compute_average_loss."
        )
    layers = model._flatten_layers()
    is_older = versions.numbers(keras.__version__) < (3, 16)
    if is_older and any(layer.activity_regularizer for layer in layers):
        raise ValueError(
            f"Keras {keras.__version__} may sum an activity_regularizer over the batch, which is "
            "wrong on several workers. Use Keras 3.16 or later, or take the regularizer out."
        )
    if any(layer._losses and not layer.activity_regularizer for layer in layers):
        say_once(
            "note: what add_loss is given is averaged over the workers. That is right for a mean "
            "over the batch, but not for a sum."
        )


def _predicting(model: Any, step: Function) -> Function:
    """Returns a function for `predict`, which takes batches and returns all their outputs."""
    strategy = model.distribute_strategy

    def on_batch(batch: Any) -> Any:
        results = _run(strategy, lambda share, data: (share.is_spare, step(data)), batch)
        return strategy.experimental_local_results(results)

    run = _Compiled(model, on_batch)

    def function(batches: list[Any]) -> Any:
        outputs = []
        for batch in batches:
            if _is_split(batch):
                raise ValueError(
                    "predict cannot keep the order of a dataset that is distributed already. "
                    "Pass it the dataset itself."
                )
            for results in workers_of(strategy).exchange(run(batch, None)):
                outputs += [output for is_spare, output in results if not is_spare]
        return keras.tree.map_structure(lambda *parts: trainer.concat(list(parts)), *outputs)

    return function


class _Compiled:
    """A function of a batch, which every worker traces at the same steps.

    They must, because each trace numbers its collective ops. Whole batches have the same shapes on
    all workers. The program's own parts do not, so those are traced once, for any shape.
    """

    def __init__(self, model: Any, function: Function) -> None:
        self._is_eager = model.run_eagerly
        self._function = tf.autograph.experimental.do_not_convert(function)
        self._for_whole = tf.function(self._function, reduce_retracing=True)
        self._for_parts: dict[str, Function] = {}

    def __call__(self, batch: Any, iterator: Any) -> Any:
        batch = keras.tree.map_structure(_as_tensor, batch)
        if not _is_split(batch):
            _count_rows(batch)
            return self._function(batch) if self._is_eager else self._for_whole(batch)
        if self._is_eager:
            return self._function(batch)
        spec = iterator.element_spec
        if repr(spec) not in self._for_parts:
            self._for_parts[repr(spec)] = tf.function(self._function, input_signature=[spec])
        return self._for_parts[repr(spec)](batch)


def _as_tensor(value: Any) -> Any:
    if value is None or isinstance(value, tf.experimental.Optional):
        return None
    is_ready = tf.is_tensor(value) or isinstance(value, tf.distribute.DistributedValues)
    return value if is_ready else tf.convert_to_tensor(value)


def _is_split(batch: Any) -> bool:
    leaves = keras.tree.flatten(batch)
    return any(isinstance(leaf, tf.distribute.DistributedValues) for leaf in leaves)


def _has_rows(tensor: Any) -> bool:
    return tensor is not None and tensor.shape.rank != 0


def _count_rows(batch: Any) -> Any:
    """Returns a number where the shape is known, and otherwise a tensor."""
    tensors = list(filter(_has_rows, keras.tree.flatten(batch)))
    counts = {tensor.shape[0] for tensor in tensors} - {None}
    if len(counts) > 1 or not tensors:
        raise ValueError(
            "a batch cannot be split among the workers unless all its tensors have one row for "
            f"each example, but they have {sorted(counts)} rows. To split it yourself, pass "
            "strategy.distribute_datasets_from_function(...)."
        )
    return counts.pop() if counts else tf.shape(tensors[0])[0]


def _run(strategy: Any, function: Function, batch: Any) -> Any:
    """Calls function(share, data) in each replica."""

    def on_share(share: Share, data: Any) -> Any:
        with shares.computing(share):
            return function(share, data)

    if _is_split(batch):
        return strategy.run(lambda data: on_share(Share.of_own(_count_rows(data)), data), (batch,))

    def task_of(replica: Any) -> Function:
        with tf.device("CPU:0"):
            share = Share.of_whole(_count_rows(batch), replica)
            data = keras.tree.map_structure(lambda tensor: _rows(tensor, share), batch)
        return lambda: on_share(share, data)

    # As arguments, the share's numbers would become tensors, and the shapes would not be known.
    tasks = strategy.experimental_distribute_values_from_function(task_of)
    return strategy.run(lambda task: task(), (tasks,))


def _rows(tensor: Any, share: Share) -> Any:
    if not _has_rows(tensor):
        return tensor
    if not isinstance(tensor, tf.SparseTensor):
        return tensor[share.start : share.start + share.rows]
    start = [share.start] + [0] * (tensor.shape.rank - 1)
    size = tf.concat([[tf.cast(share.rows, tf.int64)], tensor.dense_shape[1:]], 0)
    part = tf.sparse.slice(tensor, tf.cast(start, tf.int64), size)
    part.set_shape([None, *tensor.shape[1:]])
    return part
