"""Messages of TensorFlow, Python and tfcontainer itself."""

from tfcontainer.node.causes import CAUSES
from tfcontainer.node.logs.signatures.kinds import Signature, besides, harmless, shows, suggests

MOOT = Signature(
    (),
    (
        "created device /*device:gpu:",
        "created tensorflow device (*device:gpu:",
        "physicaldevice(name='/physical_device:gpu:",
        "ok: tensorflow computes correctly on cpu",
        "a quick cpu check computes nothing",
    ),
)
"""A GPU was found after all, or the job was meant for the CPU."""

# These have no phrases, since a traceback is known by its shape.
RAISED_BY_PROGRAM, RAISED_ELSEWHERE = besides("program-error"), besides("unknown")

OWN_REPORTS = [
    Signature((cause,), (f"{severity}: * [{cause}]",), severity=severity, weight=100)
    for cause in CAUSES
    for severity in ("error", "warning")
    if cause not in ("harmless", "unknown")
]

HARMLESS = [
    harmless(
        "Parts of TensorFlow register twice. It does not affect the GPU.",
        "unable to register cu* factory",
        "computation placer already registered",
    ),
    harmless(
        "TensorRT is optional, and only for converting models.",
        "could not find tensorrt",
        "cannot dlopen some tensorrt libraries",
        "could not load dynamic library 'libnvinfer",
    ),
    harmless(
        "The machine does not say which processor the GPU is nearest to.",
        "numa node read from sysfs had negative value",
        "could not open file to read numa node",
        "could not identify numa node",
    ),
    harmless(
        "A notice about CPU optimisations.",
        "onednn custom operations are on",
        "this tensorflow binary is optimized",
        "your cpu supports instructions that this tensorflow binary was not compiled",
        "the tensorflow library wasn't compiled to use",
    ),
    harmless(
        "The job was put back in the queue, to go on later.", "cancelled at * due to job requeue"
    ),
    harmless("A notice about logging.", "all log messages before absl::initializelog"),
    harmless("The data set reached its end.", "rendezvous is aborting with status: out_of_range"),
    harmless("protobuf warns, but works.", "userwarning: protobuf gencode version"),
    harmless(
        "The host's LD_PRELOAD names a file that the container lacks, so it is skipped.",
        "from ld_preload cannot be preloaded",
    ),
    harmless(
        "TensorFlow chose a method that needs less memory.",
        "ran out of memory trying to allocate*not a failure",
        "garbage collection: deallocate free memory regions",
        "exceeds 10% of *system memory",
    ),
    harmless(
        "A notice from the GPU compiler.",
        "is not a recognized feature for this target",
        "skipping the delay kernel",
        "registers are spilled to local memory",
    ),
    harmless(
        "TensorFlow looked for cloud storage credentials, which it does not need.",
        "all attempts to get a google authentication bearer token failed",
    ),
]

PYTHON = [
    shows("tensorflow-missing", "no module named 'tensorflow'"),
    shows("cpu-no-avx", "instructions, but these aren't available on your machine"),
    suggests("cpu-no-avx", "illegal instruction", "killed by sigill", "exitcode=132:"),
    shows(
        "protobuf-mismatch",
        "descriptors cannot*be created directly",
        "generated code is out of date",
        "cannot import name * from 'google.protobuf",
        "incompatible protobuf gencode/runtime",
        "mismatched protobuf gencode/runtime",
        "'messagefactory' object has no attribute 'getprototype'",
    ),
    suggests(
        "numpy-abi-mismatch",
        "compiled using numpy 1.x cannot be run",
        "numpy.dtype size changed, may indicate binary incompatibility. expected",
        "numpy.ndarray size changed",
        "module compiled against a*i version",
        "numpy*multiarray*failed to import",
        "_array_api not found",
        "module 'numpy' has no attribute",
        "was removed in the numpy 2.0 release",
        "cannot convert a symbolic *to a numpy array",
        note="`pip check` says whether the versions fit.",
        weight=8,
    ),
    suggests(
        "pythonpath-leak user-site-leak numpy-abi-mismatch",
        "no module named 'numpy*_multiarray_umath'",
        "importing the numpy c-extensions failed",
    ),
    shows(
        "tf-keras-missing",
        "do not have the tf_keras package installed",
        "no module named 'tf_keras'",
        "install the backwards-compatible tf-keras",
    ),
    shows(
        "keras3-mismatch",
        "a kerastensor cannot be used as input to a tensorflow function",
        "a kerastensor is symbolic",
        "not supported in keras 3",
        "not available with keras 3",
        "keras 3 only supports",
        "only instances of `keras.layer` can be added",
        "no module named 'keras.engine'",
        "no module named 'keras.src.engine'",
        "module 'keras._tf_keras*has no attribute",
        "must end in `.weights.h5`",
        "must end in `.keras`",
        "invalid filepath extension for saving",
    ),
    suggests(
        "package-missing",
        "modulenotfounderror: no module named '*.*'",
        note="Only a part of a package is missing, so the code may be for another version of it.",
        weight=2,
    ),
    shows(
        "package-missing",
        "modulenotfounderror: no module named",
        "importerror: no module named",
        "bin/python*: no module named",
    ),
    suggests(
        "user-site-leak pythonpath-leak",
        'file "*/.local/lib/python*site-packages/',
        "importerror*/.local/lib/python",
        note="The traceback is in ~/.local, which matters if an image or module was meant.",
        weight=1.5,
    ),
]

GENERAL = [
    shows("cpu-only-build", "not built with cuda", "built with cuda: false"),
    suggests(
        "cpu-only-build cuda-library-missing no-gpu-requested",
        "device mapping: no known devices",
        "num gpus available: 0",
        "num gpus available:  0",
        "gpu device not found",
        "explicitly assigned to /device:gpu*but available devices are",
        weight=1,
        gpu_absent=True,
    ),
    shows(
        "thread-limit",
        "pthread_create*failed",
        "can't start new thread",
        "thread creation failed: resource temporarily unavailable",
        "system_error*resource temporarily unavailable",
        "what():  resource temporarily unavailable",
    ),
    suggests("slurm-oom-kill", "slurm_script: line * killed", "std::bad_alloc", weight=2),
    # A script may go on after one of these.
    besides("command-not-found", ": command not found", "sh: *: not found"),
    besides(
        "unknown",
        "traceback (most recent call last)",
        "segmentation fault",
        "core dumped",
        "fatal: ",
        "slurmstepd: error",
        "srun: error",
        "sbatch: error",
        "error: * [unknown]",
        "state=failed",
    ),
]
