"""Which way a metric gets better, and by which metric runs are ranked."""

import re
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from tfcontainer.host.errors import UsageError

_LOWER = re.compile(
    r"(^|_)(loss|error|err|r?mse|mae|mape|msle|cross_?entropy|hinge|divergence|kld|poisson|nll"
    r"|log_?cosh|perplexity|[cw]er|false_(positives|negatives))$"
)
_HIGHER = re.compile(
    r"(^|_)(acc|accuracy|auc|auroc|auprc|precision|recall|f1|f_?beta|io_?u|miou|dice|jaccard|r2"
    r"|sensitivity|specificity|psnr|ssim|bleu|cosine_similarity|true_(positives|negatives))$"
)
_SUFFIXES = re.compile(r"(_(\d+|top_?\d+|score|coef|coeff|coefficient|index|metric|m))+$")
_REVERSING = re.compile(r"(^|_)((neg|negative|minus|inv|inverse)_|1 ?-)")


class Direction(Enum):
    """The values are part of the JSON contract."""

    LOWER = "min"
    HIGHER = "max"

    @property
    def sign(self) -> int:
        """Times this, the best value is the least."""
        return 1 if self is Direction.LOWER else -1

    @property
    def word(self) -> str:
        return "lowest" if self is Direction.LOWER else "highest"


class Ranking(NamedTuple):
    metric: str
    direction: Direction | None
    """None to tell it by the name."""

    @classmethod
    def parse(cls, text: str) -> "Ranking":
        """Reads METRIC, METRIC:min or METRIC:max."""
        metric, _, word = text.rpartition(":")
        if metric and word in ("min", "max"):
            return cls(metric, Direction(word))
        return cls(text, None)


def direction_of(metric: str) -> Direction | None:
    """Tells it by the name's last words, since Keras puts an output's name first.

    So dice_loss is a loss, and loss_scale is not. An unknown metric has no direction.
    """
    if _REVERSING.search(metric.lower()):
        return None
    name = _SUFFIXES.sub("", re.sub(r"\W+", "_", metric.lower()))
    if _LOWER.search(name):
        return Direction.LOWER
    return Direction.HIGHER if _HIGHER.search(name) else None


def chosen(asked: Ranking | None, metrics: Sequence[str]) -> Ranking | None:
    """Returns what was asked for, with its direction; or else the validation loss, or the loss."""
    if not asked:
        usual = [name for name in ("val_loss", "loss") if name in metrics]
        return Ranking(usual[0], Direction.LOWER) if usual else None
    if asked.metric not in metrics:
        raise UsageError(
            f"no element has the metric {asked.metric!r}.",
            fix=f"give --best one of these: {', '.join(metrics)}"
            if metrics
            else "leave out --best.",
        )
    direction = asked.direction or direction_of(asked.metric)
    if not direction:
        raise UsageError(
            f"it is not known whether a lower or a higher {asked.metric} is better.",
            fix=f"write --best {asked.metric}:min or --best {asked.metric}:max",
        )
    return Ranking(asked.metric, direction)
