"""Programs that import the real TensorFlow: `tfcontainer.env`, and `check`'s computations."""

import json


def test_tensorflow_lists_the_gpu(inside, gpu_image, driver):
    program = "import tensorflow as tf; print(*(d.name for d in tf.config.list_physical_devices()))"
    result = inside(gpu_image, "python", "-c", program, options=["--nv"], driver=driver)
    assert result.stdout.split() == ["/physical_device:CPU:0", "/physical_device:GPU:0"]


def test_env_lists_the_gpus_and_takes_none(inside, gpu_image, driver):
    program = (
        "from tfcontainer.env import *; assert_gpu_available();"
        "print(list_available_gpus(), count_available_gpus(), count_available_xla())"
    )
    env = {"SIM_GPUS": 2, "TF_XLA_FLAGS": "--tf_xla_enable_xla_devices"}
    result = inside(gpu_image, "python", "-c", program, options=["--nv"], driver=driver, env=env)
    assert result.stdout == "['GPU:0', 'GPU:1'] 2 3\n"


def test_env_names_the_cause(inside, gpu_image, driver):
    program = """if True:
        from tfcontainer import env
        try: env.assert_gpu_available()
        except env.GpuUnavailableError as error: print(error.cause, error)
    """
    printed = inside(gpu_image, "python", "-c", program, driver=driver).stdout
    assert printed.startswith("nv-flag-missing")
    assert "Fix: Add --nv" in printed


def test_tolerance_passes_tf32_and_fails_worse(inside, cpu_image):
    """Cuts the inputs' mantissas, which errs more than a GPU's rounding does."""
    program = """if True:
        import json, numpy as np, tensorflow as tf
        from tfcontainer.node.rules.results import TOLERANCE
        from tfcontainer.node.probes import computations as c
        def passes(case, bits):
            mask = np.int32(-1 << 23 - bits)
            c._tensor = lambda a: tf.constant((a.astype("f4").view("i4") & mask).view("f4"))
            return c.measure(case, "CPU:0") <= TOLERANCE
        print(json.dumps([
            [passes(case, 10) for case in (c.matmul, c.convolution)],
            [passes(case, 3) for case in c.CASES.values()],
            c.teraflops("CPU:0", size=64, seconds=0.05),
        ]))
    """
    tf32, coarse, teraflops = json.loads(inside(cpu_image, "python", "-c", program).stdout)
    assert (tf32, coarse) == ([True] * 2, [False] * 4)
    assert 0 < teraflops < 10
