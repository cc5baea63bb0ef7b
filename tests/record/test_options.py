"""What rerun and an export make of a job's options, command and files."""

import pytest

from tests.support.commands import answer, refusal
from tests.support.images import folder_image
from tfcontainer.history import redaction
from tfcontainer.launch import rerun
from tfcontainer.slurm import resubmission

HEX = "0123456789abcdef" * 2


@pytest.mark.parametrize(
    ("earlier", "changed", "merged"),
    [
        ({"mem": "4G", "time": "5"}, {"mem-per-cpu": "1G"}, {"time": "5", "mem-per-cpu": "1G"}),
        ({"gres": "gpu:2"}, {"gpus": "0"}, {"gpus": "0"}),
        ({"gres": "tmp:9G"}, {"gpus": "1"}, {"gres": "tmp:9G", "gpus": "1"}),
        ({"env": ["A=1", "B"]}, {"env": ["A=2"]}, {"env": ["B", "A=2"]}),
        ({"bind": ["/a:/data", "/b"]}, {"bind": ["/c:/data:ro"]}, {"bind": ["/b", "/c:/data:ro"]}),
        ({"dependency": "7", "directive": ["hold", "nice"]}, {}, {"directive": ["nice"]}),
        ({"env": ["SLURM_ARRAY_TASK_COUNT=9"]}, {"array": "1"}, {"env": [], "array": "1"}),
        ({"dependency": "7"}, {"dependency": "9"}, {"dependency": "9"}),
    ],
)
def test_a_changed_option_replaces_the_jobs_own(earlier, changed, merged):
    assert rerun.merged(earlier, changed)[0] == merged


def test_a_shell_gets_one_tasks_share_of_the_gpus():
    options = {"nodes": "2", "ntasks-per-node": "2", "gpus": "a100:8", "array": "1"}
    assert resubmission.for_one_task(options) == {"gpus": "a100:2", "nodes": "1"}


@pytest.mark.parametrize(
    ("text", "is_python"),
    [
        ('API_KEY = "@"', True),
        ('os.environ["WANDB_API_KEY"] = "@"', True),
        ('os.environ.setdefault("HF_TOKEN", "@")', True),
        ('wandb.login(key="@")', True),
        ('add_argument("--token", default="@")', True),
        ('url = "https://@@example.org/a"', True),
        ('headers = {"Authorization": "Bearer @"}', True),
        ('{"password": "@"}', False),
        ("comet:\n  api_key: @\n", False),
        ("export HF_TOKEN=@\n", False),
        ("python train.py --api-key @ --fast", False),
    ],
)
def test_a_secret_in_a_file_is_masked(text, is_python):
    masked = redaction.masked(text.replace("@", HEX, 1), [], is_python=is_python)
    assert masked == text.replace("@", "***", 1)


@pytest.mark.parametrize(
    "text",
    [
        'pad_token = "<pad>"; unk_token = "UNK"; key = "conv2d_1/kernel_0"',
        'names = ["password", "username"]',
        'api_key = os.environ["API_KEY"]; secret = "SECRET_NAME"',
        'url = f"https://{user}:{password}@example.org"; repo = "ssh://git@example.org/a"',
        f'md5 = "{HEX}"',
    ],
)
def test_code_that_only_speaks_of_keys_is_left_alone(text):
    assert redaction.masked(text, [], is_python=True) == text


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("--token", "abc", True),
        ("WANDB_KEY", "word", True),
        ("--api-key", "word", True),
        ("--url", "postgres://ada:word@db/a", True),
        ("--db-pass", "swordfish", True),
        ("--num-pass", "3", False),
        ("--sort-key", "val_loss", False),
        ("--monitor-key", "val_f1", False),
        ("--pad-token", "PAD", False),
        ("--max-tokens", "512", False),
        ("TOKENIZERS_PARALLELISM", "false", False),
    ],
)
def test_which_arguments_and_variables_are_secrets(name, value, is_secret):
    assert redaction.is_secret(name, value) == is_secret


@pytest.mark.parametrize("name", ["usr1", "SIGUSR1", "10"])
def test_a_requeue_signal_is_read_in_any_form(name, capsys, tmp_path):
    script = answer(capsys, "script", f"--requeue-signal={name}", tmp_path / "a.sif", "--", "true")
    assert "\ntfc_requeue_signal=USR1\n" in script


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["script", "--requeue-signal=KILL", "a", "--", "true"], "cannot be 'KILL'"),
        (["script", "--resume=nowhere", "a", "--", "true"], "is not a folder"),
        (["show", "last"], "is not a job's id"),
        (["show", "1", "2", "--export=a"], "takes one job"),
        (["rerun", "1", "--shell", "--wait"], "cannot go with"),
    ],
)
def test_wrong_usage_is_refused(arguments, words, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder_image(tmp_path / "a")
    status, message = refusal(capsys, *arguments)
    assert status == 2
    assert words in message
