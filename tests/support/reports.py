"""Running the real `check` in an image, and reading its JSON."""

import json

import pytest

SITE_PACKAGES = "/opt/tf/lib/python3.12/site-packages"
CASES = ["reduce_sum", "matmul", "convolution", "xla"]


@pytest.fixture
def check(inside, gpu_image, driver, tmp_path):
    """Gives the report of `check`: by default in the GPU image, with --nv, on a GPU node."""

    def check(*arguments, image=gpu_image, driver=driver, options=(), nv=True, **keywords):
        options = ["--bind", f"{tmp_path}:/work", "--pwd", "/work", *options]
        if nv:
            options.append("--nv")
        keywords |= {"action": "run", "options": options, "driver": driver, "status": None}
        result = inside(image, "check", "--json", *arguments, **keywords)
        report = json.loads(result.stdout)
        assert report["schema"] == 1
        assert result.returncode == (0 if report["ok"] else 1)
        return report

    return check


def causes(report):
    return [finding["cause"] for finding in report["findings"]]
