"""A sweep's results side by side. Slurm's records are made up."""

import re
import time
from types import SimpleNamespace

import pytest

from tests.job.test_evidence import EARLIER, NO_MEMORY, site  # noqa: F401
from tests.watch.runs import made_up
from tests.watch.test_report import Page
from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import error
from tfcontainer.diagnosis.logs.marks import RESTARTED
from tfcontainer.diagnosis.metrics import Epoch
from tfcontainer.history import verdicts
from tfcontainer.history.report import ranking
from tfcontainer.host.errors import UsageError
from tfcontainer.slurm import client

# ruff: noqa: F811


def fit(*losses, first=1):
    """What Keras prints. The accuracy is best where the validation loss is worst."""
    text = ""
    for number, loss in enumerate(losses, first):
        text += f"Epoch {number}/9\n8/8 - 1s - 9ms/step - accuracy: {loss / 10:.4f} - "
        text += f"loss: {1 / number:.4f} - val_loss: {loss:.4f} - learning_rate: 1.0000e-04\n"
    return text


def add(site, name, text, lr="0.1", state="COMPLETED", run=None, **fields):
    status = int(state == "FAILED")
    run = run or made_up((60, 80), status=status)
    start = f"grid| {name} lr={lr}\n"
    site.add(name, state, run, text, text=start, status=status, seconds=61, **fields)


@pytest.fixture
def six(site):
    """The last reached the lowest loss, and then failed."""
    for index, best in enumerate([0.5, 0.4, 0.2, 0.3, 0.6]):
        add(site, f"7_{index}", fit(1 + index, best, 0.9), lr=f"0.{index}0")
    add(site, "7_5", fit(0.1) + NO_MEMORY, lr="<b>&amp;", state="FAILED")
    return site


def elements(site, *arguments):
    return site.json("report", *arguments)["facts"]["elements"]


def metric(site, name):
    return elements(site, "7")[0]["metrics"][name]


def test_failures_come_first_and_then_the_best(six):
    assert [row["element"] for row in elements(six, "7")] == [5, 2, 3, 1, 0, 4]


def test_a_row_has_the_values_the_verdict_the_use_and_the_metrics(six):
    heading, failed, best = (
        re.split("  +", line) for line in six.ask("report", "7").stdout.splitlines()[:3]
    )
    assert failed[:3] == ["7_5", "lr=<b>&amp;", "gpu-out-of-memory"]
    assert dict(zip(heading, best, strict=True)) == {
        "Job": "7_2",
        "Values": "lr=0.20",
        "Verdict": "ok",
        "Time": "61 s",
        "GPU": "80% busy",
        "Epochs": "3",
        "accuracy (best)": "0.0900 (0.3000)",
        "loss (best)": "0.3333 (0.3333)",
        "val_loss (best)": "0.9000 (0.2000)",
        "learning_rate": "1.0000e-04",
    }


def test_the_json_has_the_same(six):
    facts = six.json("report", "7")["facts"]
    row = facts["elements"][1]
    assert facts["best"] == {"job": "7_2", "metric": "val_loss"}
    assert row["values"] == {"lr": "0.20"}
    assert row["gpu_busy_percent"] == 80
    expected = {"last": 0.9, "best": 0.2, "best_epoch": 2, "direction": "min"}
    assert row["metrics"]["val_loss"] == expected
    assert row["metrics"]["learning_rate"]["best"] is None


def test_a_run_that_failed_or_is_not_over_is_never_the_best(six):
    add(six, "7_6", fit(0.05), state="RUNNING", run=made_up((60, 80), running=True), until=None)
    assert "Best so far: 7_2 lr=0.20, with the lowest val_loss, 0.2000 in epoch 2, of the 5 " in (
        six.ask("report", "7").stdout
    )
    assert elements(six, "7")[-1]["verdict"] is None


@pytest.mark.parametrize(
    ("best", "job"), [("accuracy", "7_4"), ("accuracy:min", "7_2"), ("val_loss:max", "7_4")]
)
def test_another_metric_can_rank_them(six, best, job):
    assert six.json("report", "7", "--best", best)["facts"]["best"]["job"] == job


@pytest.mark.parametrize(("best", "words"), [("acc", "accuracy, loss"), ("learning_rate", ":max")])
def test_a_ranking_that_cannot_be_made_is_refused(six, best, words):
    with pytest.raises(UsageError) as refusal:
        six.ask("report", "7", "--best", best)
    assert words in refusal.value.fix


@pytest.mark.parametrize(
    ("names", "direction"),
    [
        ("loss val_loss dice_loss accuracy_loss val_mae root_mean_squared_error top5_error", "min"),
        ("false_positives_1 sparse_categorical_crossentropy val_output_1_loss top_1_error", "min"),
        ("acc val_auc_1 top_5_accuracy error_head_accuracy f1_score f1-score dice_coef", "max"),
        ("val_mean_io_u r2_score PSNR precision_at_recall output_1_accuracy", "max"),
        ("lr learning_rate loss_scale neg_mse one_minus_dice val_1-dice score elbo mace", None),
    ],
)
def test_a_metrics_name_tells_its_direction_or_nothing(names, direction):
    for name in names.split():
        found = ranking.direction_of(name)
        assert (found and found.value) == direction, name


@pytest.mark.parametrize(
    ("log", "last", "best", "epoch"),
    [
        (fit(0.5, float("nan")), None, 0.5, 1),
        (fit(0.1, 0.2) + fit(0.6, 0.4, 0.5), 0.5, 0.4, 2),
        (fit(0.3, 0.1) + f"Restart 1{RESTARTED}\n" + fit(0.4, 0.5, first=2), 0.5, 0.3, 1),
        (re.sub("Epoch.*\n", "", fit(0.5, 0.3, 0.4)), 0.4, 0.3, 2),
        (
            re.sub(r"(?m)^(?=.)", "1: ", fit(0.1)) + re.sub(r"(?m)^(?=.)", "0: ", fit(0.2)),
            0.2,
            0.2,
            1,
        ),
    ],
    ids=["nan", "second fit", "resumed", "loop of fits", "ranks"],
)
def test_the_metrics_are_those_of_the_last_training(site, log, last, best, epoch):
    add(site, "7_0", log)
    expected = {"last": last, "best": best, "best_epoch": epoch, "direction": "min"}
    assert metric(site, "val_loss") == expected


@pytest.mark.parametrize("training", [fit(0.5), "8/8 - 1s - 9ms/step - loss: 1.0000\n"])
def test_an_evaluation_is_no_epoch(site, training):
    add(site, "7_0", training + "2/2 - 0s - 9ms/step - loss: 0.0100\n")
    assert metric(site, "loss")["best"] == 1
    assert metric(site, "eval_loss")["last"] == 0.01


def test_a_silent_fit_has_the_metrics_of_all_its_restarts(site):
    runs = [made_up((60, 80), start={"restart": restart}) for restart in (0, 1)]
    for number, (run, loss) in enumerate(zip(runs, [0.123456, 0.2], strict=True), 1):
        run.epochs = [Epoch(number, {"loss": loss}, 1, f"process {number}")]
    site.add("7_0", "COMPLETED", *runs, restarts=1)
    assert metric(site, "loss") == {
        "last": 0.2,
        "best": 0.123456,
        "best_epoch": 1,
        "direction": "min",
    }


def test_an_earlier_jobs_metrics_in_the_log_are_not_the_elements(site):
    add(site, "6_0", fit(0.1), log="0.out")
    add(site, "7_0", "", log="0.out", append=True, since=EARLIER + 100)
    assert elements(site, "7")[0]["metrics"] == {}


def test_elements_that_share_a_log_do_not_take_each_others_metrics(site):
    for index in (0, 1):
        add(site, f"7_{index}", fit(0.1 + index), lr=index, log="all.out", append=True)
    rows = elements(site, "7")
    assert [row["metrics"] for row in rows] == [{}, {}]
    assert [row["values"] for row in rows] == [{"lr": "0"}, {"lr": "1"}]


def test_the_files_alone_give_the_same_table(six, monkeypatch):
    def table():
        keys = ("job", "values", "verdict", "metrics")
        return [[row[key] for key in keys] for row in elements(six, "7")]

    with_slurm = table()
    monkeypatch.setattr(client, "is_installed", lambda: False)
    assert table() == with_slurm


def test_an_element_is_not_ok_once_the_log_with_its_fault_is_gone(six, monkeypatch):
    findings = [error(Cause.LOSS_NAN)]
    kept = SimpleNamespace(coverage=verdicts.Coverage.ALL, findings=findings, outcomes={})
    monkeypatch.setattr(verdicts, "kept", lambda *_: kept)
    (six.folder / "slurm-7_0.out").unlink()
    words = {row["job"]: row["verdict"] for row in elements(six, "7")}
    assert words["7_0"] == "unknown"
    assert words["7_1"] == "ok"


def test_several_jobs_are_one_table(site):
    add(site, "7", fit(0.5))
    add(site, "8", fit(0.4))
    assert [row["job"] for row in elements(site, "7", "8")] == ["8", "7"]


def page_of(site):
    site.ask("report", "7", "--html", "page.html")
    return (site.folder / "page.html").read_text()


def test_the_page_has_the_table_the_curves_and_the_date(six):
    html = page_of(six)
    assert re.findall(r'<td class="key \w+">(\w+)', html) == [
        "7_5",
        "7_2",
        "7_3",
        "7_1",
        "7_0",
        "7_4",
    ]
    plot = re.search(r'<svg[^>]*aria-label="val_loss.*?</svg>', html)[0]
    assert plot.count('class="curve') == 6
    assert time.strftime("%Y-%m-%d", time.localtime(EARLIER)) in html
    assert not re.search(r"<script|src=|href=|url\(|@import", html)


def test_a_programs_text_stays_text_in_the_page(six):
    add(six, "7_6", fit(0.5).replace("accuracy", "<i>name</i>"))
    page = Page(page_of(six))
    assert "<b>&amp;" in page.text
    assert "<i>name</i>" in page.text
    assert not {"b", "i"} & {tag for tag, _ in page.tags}


@pytest.mark.parametrize("losses", [[0.0], [1e30, 1e-30], [-3.0, 5.0], [2.0, 2.0], [float("inf")]])
def test_any_curve_can_be_drawn(site, losses):
    run = made_up((60, 80))
    run.epochs = [Epoch(number, {"loss": loss}, 1) for number, loss in enumerate(losses, 1)]
    add(site, "7_0", "", run=run)
    assert not re.search(r' d="[^"]*(nan|inf)', page_of(site))


def test_a_large_sweeps_page_is_small(site):
    for index in range(500):
        add(
            site,
            f"7_{index}",
            fit(*(1 / n + index / 999 for n in range(1, 27))),
            run=made_up((3, 80)),
        )
    html = page_of(site)
    assert html.count('<td class="key') == 500
    assert html.count('class="curve') == 2 * 500
    assert len(html) < 700_000
