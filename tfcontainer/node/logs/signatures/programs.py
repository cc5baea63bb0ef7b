"""Messages of Python, its packages and the dynamic loader."""

from tfcontainer.node.logs.signatures.kinds import LOSES_GPU, SURVIVABLE, shows, suggests

PYTHON = [
    shows(
        "tensorflow-missing",
        "error: no module named 'tensorflow'",
        "error: no module named tensorflow$",
    ),
    shows("cpu-no-avx", "instructions, but these aren't available on your machine"),
    suggests("cpu-no-avx", "killed by sigill"),
    shows(
        "protobuf-mismatch",
        "descriptors cannot*be created directly",
        "generated code is out of date",
        fix="Upgrade the package whose _pb2.py file failed, or pip install 'protobuf<3.21'. If "
        "TensorFlow needs a newer protobuf: export PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python",
    ),
    shows(
        "protobuf-mismatch",
        "cannot import name * from 'google.protobuf",
        "incompatible protobuf gencode/runtime",
        "mismatched protobuf gencode/runtime",
        "module 'google.protobuf*has no attribute",
        "error: no module named *protobuf",
    ),
    shows(
        "protobuf-mismatch",
        "'messagefactory' object has no attribute 'getprototype'",
        effect=SURVIVABLE,
    ),
    suggests(
        "numpy-abi-mismatch",
        "compiled using numpy 1.x cannot be run",
        "numpy.dtype size changed, may indicate binary incompatibility. expected",
        "numpy.ndarray size changed",
        "module compiled against a*i version",
        "numpy*multiarray*failed to import",
        "_array_api not found",
        "attributeerror: module 'numpy' has no attribute",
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
        "argument is deprecated in keras 3",
        "from 'keras._tf_keras",
        "no module named 'tensorflow.keras.wrappers'",
        "no module named 'keras.wrappers'",
    ),
    suggests(
        "keras3-mismatch program-error",
        "unrecognized keyword arguments passed to ",
        "valueerror: argument(s) not recognized: {",
        "could not locate function '",
        "could not deserialize *because",
        note="Keras 3 says this of arguments and saved models that Keras 2 took.",
        weight=3,
    ),
    shows(
        "package-version-mismatch",
        "jaxlib is version *but this version of jax requires",
        "jaxlib version * is newer than and incompatible with jax",
        "this version of tensorflow probability requires tensorflow",
        "error: keras requires tensorflow",
        "another metric with the same name already exists",
        "op type not registered '",
        "nodedef mentions attr*not in op",
    ),
    shows(
        "package-version-mismatch",
        "tensorflow addons supports using python ops for all tensorflow versions",
        "unable to load libtensorflow_io",
        "caused by: [*undefined symbol",
        "caused by: [*cannot open shared object",
        effect=SURVIVABLE,
    ),
    suggests(
        "package-version-mismatch",
        "attributeerror: module 'tensorflow' has no attribute",
        "error: no module named 'tensorflow.contrib",
        note="The code is for another version, or misspells a name.",
        fix="For code that was written for TensorFlow 1, use tf.compat.v1 in place of tf, or run "
        "it on TensorFlow 1.15, the last with tf.contrib. Otherwise install the TensorFlow that "
        "it was written for.",
    ),
    suggests(
        "package-version-mismatch",
        "importerror: cannot import name * from *-packages",
        "importerror: cannot import name * from 'tensorflow",
        "importerror: cannot import name * from 'keras",
        "attributeerror: module 'tensorflow*has no attribute",
        "attributeerror: module 'keras*has no attribute",
        "attributeerror: module 'jax*has no attribute",
        "attributeerror: module 'ml_dtypes*has no attribute",
        "error: no module named 'tensorflow.",
        "error: no module named 'keras.",
        "error: no module named tensorflow.",
        "unrecognized keyword arguments:",
        "keyword argument not understood:",
        "bad marshal data",
        note="The code or the saved model is for another version, or misspells a name.",
    ),
    suggests(
        "package-missing package-version-mismatch",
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
]

_OTHER_BUILD = "The library was built against another version of one that it uses."
LOADER = [
    shows("nv-glibc-mismatch", "glibc_*not found (required by /.singularity.d/libs"),
    shows("ld-preload-leak", "glibc_*not found (required by *xalt"),
    shows(
        "system-library-too-old",
        "version *glibc_*not found",
        "version *glibcxx_*not found",
        "version *cxxabi_*not found",
        "version *not found (required by ",
    ),
    suggests(
        "cuda-wheel-conflict package-version-mismatch",
        "undefined symbol: nccl",
        "undefined symbol: __nvjitlink",
        "undefined symbol: cublas",
        "undefined symbol: cudnn",
        note="`pip list | grep nvidia` shows whether there are wheels for two CUDA versions.",
        weight=8,
    ),
    # The mangled names of TensorFlow's own C++ namespaces, which add-ons link against.
    shows(
        "package-version-mismatch",
        "undefined symbol: _z*tensorflow",
        "undefined symbol: _z*3tsl",
        "undefined symbol: _z*4absl",
        "undefined symbol: _z*3xla",
        fix="Install the release of that add-on that is for this TensorFlow. If it was compiled "
        "here, as custom ops and Horovod are, compile it again, with the flags of "
        "tf.sysconfig.get_compile_flags() and get_link_flags(), or pip's --no-cache-dir.",
    ),
    suggests(
        "package-version-mismatch system-library-too-old", "undefined symbol: ", note=_OTHER_BUILD
    ),
    # The loader names a path only if it was given that path. A dependency has a bare name.
    suggests(
        "file-not-found path-not-bound",
        "error: /*.so: cannot open shared object",
        "error: ./*.so: cannot open shared object",
        note="If that path exists on the host, it was not bound.",
    ),
    shows(
        "system-library-missing",
        "error while loading shared libraries: ",
        *(
            f"{kind}error: *.so*: cannot open shared object"
            for kind in ("import", "os", "notfound")
        ),
    ),
]

GENERAL = [
    shows("cpu-only-build", "not built with cuda", "built with cuda: false", effect=LOSES_GPU),
    shows("cpu-only-build", "torch not compiled with cuda enabled"),
    suggests(
        "cpu-only-build cuda-library-missing no-gpu-requested",
        "device mapping: no known devices",
        "num gpus available: 0",
        "num gpus available:  0",
        "gpu device not found",
        "explicitly assigned to /device:gpu*but available devices are",
        "no opkernel was registered to support op 'cudnnrnn",
        "only supports nhwc on device type cpu",
        "tfcontainer.env.gpuunavailableerror",
        weight=1,
        effect=LOSES_GPU,
    ),
    shows(
        "thread-limit",
        "pthread_create*failed",
        "can't start new thread",
        "thread creation failed: resource temporarily unavailable",
        "system_error*resource temporarily unavailable",
        "what():  resource temporarily unavailable",
        "fork: retry: resource temporarily unavailable",
    ),
    shows("open-files-limit", "too many open files"),
    shows("slurm-oom-kill", "allocator (cpu) ran out of memory", "_arraymemoryerror"),
    suggests(
        "slurm-oom-kill",
        "std::bad_alloc",
        "[errno 12] cannot allocate memory",
        "is killed by signal: killed",
        note="A limit on virtual memory (ulimit -v) gives this too.",
    ),
    # A script goes on after one of these.
    shows("command-not-found", ": command not found", "sh: *: not found", effect=SURVIVABLE),
    shows(
        "permission-denied",
        "sh: *: permission denied",
        "_script: *: permission denied",
        effect=SURVIVABLE,
    ),
    suggests(
        "file-not-found path-not-bound",
        ": line *: no such file or directory",
        note="If that path exists on the host, it was not bound.",
        effect=SURVIVABLE,
        weight=1,
    ),
]
