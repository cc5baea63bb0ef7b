"""Messages about the driver, the GPUs and CUDA's libraries."""

from tfcontainer.diagnosis.logs.signatures.kinds import (
    LOSES_GPU,
    SURVIVABLE,
    WARNS,
    shows,
    suggests,
)

_WHICH = "`tfcontainer check --python PYTHON` says which, and whether it is only off the path."

SAYS_NO_DRIVER = suggests(
    "cuda-library-missing no-gpu-on-node nv-flag-missing",
    "could not find cuda drivers on your machine",
    effect=LOSES_GPU,
    weight=0.5,
)
ON_IMPORT = [
    SAYS_NO_DRIVER,
    suggests(
        "cuda-library-missing pip-cuda-wheels-not-found",
        "could not load dynamic library 'libcudart",
        "could not load dynamic library 'cudart",
        note=_WHICH,
        effect=LOSES_GPU,
        weight=2,
    ),
]
"""TensorFlow says these when libcudart does not load, before it is asked to compute anything."""

NO_KERNEL_DRIVER = suggests(
    "no-gpu-on-node driver-not-loaded nv-flag-missing",
    "kernel driver does not appear to be running on this host",
    "no nvidia gpu device is present",
    "couldn't communicate with the nvidia driver",
    weight=6.5,
    effect=LOSES_GPU,
)
"""On such a machine, cuInit's code says nothing: it depends on which libcuda is installed."""

DRIVER = [
    shows("stub-libcuda", "/stubs/libcuda*error", "error*/stubs/libcuda", effect=LOSES_GPU),
    suggests(
        "nv-flag-missing stub-libcuda no-gpu-on-node",
        "cuinit*unknown error (34)",
        "cuda_error_stub_library",
        "driver is a stub library",
        effect=LOSES_GPU,
        weight=6,
    ),
    suggests(
        "stub-libcuda nv-flag-missing no-gpu-on-node",
        "curesult(-1)",
        "unknown error (-1)",
        weight=7,
        effect=LOSES_GPU,
    ),
    suggests("no-gpu-on-node nv-flag-missing", "libcuda.so*file too short"),
    suggests(
        "nv-flag-missing no-gpu-on-node nv-libs-off-path",
        "libcuda.so*cannot open shared object file",
        "could not load dynamic library 'libcuda.so",
        "couldn't open cuda library libcuda.so",
        "unknown error (303)",
        "found no nvidia driver on your system",
        effect=LOSES_GPU,
    ),
    suggests(
        "nv-flag-missing no-gpu-on-node",
        "unable to find libcuda.so dso",
        effect=LOSES_GPU,
        weight=1,
    ),
    *ON_IMPORT,
    suggests(
        "no-gpu-on-node nv-flag-missing",
        "nvidia-smi: command not found",
        effect=SURVIVABLE,
        weight=2,
    ),
    NO_KERNEL_DRIVER,
    shows(
        "driver-kernel-mismatch",
        "driver/library version mismatch",
        "nvrm: api mismatch",
        effect=LOSES_GPU,
    ),
    suggests(
        "driver-kernel-mismatch compat-libcuda-unusable",
        "kernel version * does not match dso version",
        "cuda_error_system_driver_mismatch",
        "unsupported display driver / cuda driver combination",
        "cuda_error_compat_not_supported_on_device",
        "forward compatibility was attempted on non supported hw",
        note="If nvidia-smi also fails outside the container, the node is at fault.",
        weight=8,
        effect=LOSES_GPU,
    ),
    suggests(
        "driver-too-old nv-flag-missing",
        "driver version is insufficient",
        "cudaerrorinsufficientdriver",
        note="Compare nvidia-smi's CUDA version with the build's: the major versions must fit.",
        effect=LOSES_GPU,
        weight=8,
    ),
    shows(
        "driver-too-old",
        "cuda_error_unsupported_ptx_version",
        "ptx was compiled with an unsupported toolchain",
        "unsatisfied condition: cuda>=",
        "the nvidia driver on your system is too old",
    ),
    shows(
        "fabric-manager-down",
        "system not yet initialized",
        "cuda_error_system_not_ready",
        effect=LOSES_GPU,
    ),
    suggests(
        "nvidia-uvm-not-loaded driver-kernel-mismatch gpu-hardware-fault",
        "cuinit*cuda_error_unknown",
        "cuinit*unknown error (999)",
        effect=LOSES_GPU,
        weight=6,
    ),
    shows(
        "nvidia-uvm-not-loaded",
        "could not insert 'nvidia_*uvm'",
        "/dev/nvidia-uvm*no such file",
        effect=LOSES_GPU,
    ),
    shows("visible-devices-wrong", "this hides all gpus from cuda", effect=LOSES_GPU),
    suggests(
        "no-gpu-requested visible-devices-wrong no-gpu-on-node",
        "cuda_error_no_device",
        "no cuda-capable device is detected",
        "no cuda gpus are available",
        note="In the job, print $CUDA_VISIBLE_DEVICES, or run `check`.",
        effect=LOSES_GPU,
    ),
    suggests("no-gpu-requested visible-devices-wrong", "no devices were found", effect=LOSES_GPU),
    suggests("visible-devices-wrong too-few-gpus", "invalid device ordinal", "invalid gpu id"),
    suggests("too-few-gpus no-gpu-requested", "/device:gpu:* unknown device"),
    shows("driver-not-loaded", "nvml error: driver not loaded"),
    # Forked helpers that need no GPU say this too.
    shows(
        "cuda-after-fork", "could not retrieve cuda device count*not_initialized", effect=SURVIVABLE
    ),
    shows("cuda-after-fork", "cuda_error_not_initialized", "re-initialize cuda in forked"),
    suggests("cuda-after-fork", "cuda*status: initialization error"),
    shows(
        "nvml-missing",
        "libnvidia-ml.so*cannot open shared object",
        "nvml shared library not f",
        effect=SURVIVABLE,
    ),
    # Whatever the code, TensorFlow has no GPU after this.
    suggests(
        "driver-not-loaded gpu-hardware-fault gpu-memory-taken",
        "failed call to cuinit",
        effect=LOSES_GPU,
    ),
]

GPUS = [
    shows("gpu-exclusive-busy", "busy or unavailable", "cuda_error_device_unavailable"),
    suggests("gpu-exclusive-busy mig-one-instance", "ctxretain*cuda_error_invalid_device"),
    shows(
        "gpu-hardware-fault",
        "ecc_uncorrectable",
        "uncorrectable ecc error",
        "uncorrectable nvlink error",
        "gpu is lost",
        "fallen off the bus",
        "unable to determine the device handle for gpu",
    ),
    shows(
        "gpu-feature-missing",
        "does not support*virtual memory management",
    ),
    shows("gpu-too-old", "minimum required cuda capability", effect=LOSES_GPU),
    shows(
        "gpu-too-old",
        "cudnn_status_arch_mismatch",
        "cudnn_status_not_supported_arch_mismatch",
    ),
    shows(
        "gpu-too-new",
        "not built with cuda kernel binaries compatible with",
        "is not compatible with the current pytorch installation",
        effect=SURVIVABLE,
    ),
    shows("gpu-too-new", "llvm error: ptx version * does not support target"),
    suggests("gpu-too-new driver-too-old", "cuda_error_invalid_ptx", "ptx jit compilation failed"),
    suggests(
        "gpu-arch-not-built gpu-too-new gpu-too-old",
        "no kernel image is available",
        "cuda_error_no_binary_for_gpu",
        "device kernel image is invalid",
        "cuda_error_invalid_image",
        "invalid device function",
    ),
    shows(
        "gpu-memory-taken",
        "ctxretain*cuda_error_out_of_memory",
        "implicit initialization*out of memory",
        "cudasetdevice*out of memory",
    ),
    shows(
        "slurm-oom-kill",
        "oom when allocating*by allocator cpu",
        "oom when allocating*by allocator mklcpu",
    ),
    shows("gpu-out-of-memory", "allocator (gpu*ran out of memory", effect=SURVIVABLE),
    shows(
        "gpu-out-of-memory",
        "oom when allocating",
        "error: cuda out of memory",
        "out of memory while trying to allocate",
        "resourceexhaustederror*failed to allocate memory",
        "resource_exhausted: failed to allocate request for",
        "dst tensor is not initialized",
    ),
    # TensorFlow asks for less and less until it gets some.
    suggests(
        "gpu-memory-taken gpu-out-of-memory",
        "failed to alloc*cuda_error_out_of_memory",
        effect=SURVIVABLE,
    ),
    suggests(
        "gpu-memory-taken gpu-out-of-memory",
        "cuda_error_out_of_memory",
        "cuda error: out of memory",
        "cuda failure*out of memory",
    ),
    suggests("gpu-out-of-memory", "resourceexhaustederror", weight=1),
    suggests(
        "gpu-memory-taken mig-one-instance gpu-exclusive-busy",
        "no supported devices found for platform cuda",
        "internalerror: failed to create session",
        weight=2,
    ),
]

_CUDA_LIBRARIES = "cudart cublas cudnn cufft curand cusolver cusparse nvjitlink nvrtc nccl"
LIBRARIES = [
    shows(
        "cupti-no-permission",
        "cupti_error_insufficient_privileges",
        "err_nvgpuctrperm",
        effect=WARNS,
    ),
    shows(
        "cupti-missing",
        "could not load dynamic library 'libcupti",
        "libcupti*cannot open shared object",
        "couldn't open cuda library libcupti",
        "cupti could not be loaded",
        effect=WARNS,
    ),
    shows(
        "cudnn-version-mismatch",
        "loaded runtime cudnn library",
        "libcudnn*undefined symbol",
        "cudnn_status_sublibrary_version_mismatch",
        "cudnn_status_version_mismatch",
    ),
    suggests(
        "cuda-library-missing pip-cuda-wheels-not-found",
        "cannot dlopen some gpu libraries",
        note=_WHICH,
        weight=7,
        effect=LOSES_GPU,
    ),
    suggests(
        "cuda-library-missing pip-cuda-wheels-not-found",
        "could not load dynamic library 'libcu",
        "could not load dynamic library 'libnv",
        "could not load dynamic library 'cu",
        "could not dlopen library 'libcu",
        "couldn't open cuda library",
        # Before 2.4, the GPU is listed for XLA as soon as the driver works.
        "physical_device:xla_gpu:",
        note=_WHICH,
        weight=3,
        effect=LOSES_GPU,
    ),
    suggests(
        "cuda-library-missing pip-cuda-wheels-not-found",
        *(f"lib{name}*cannot open shared object" for name in _CUDA_LIBRARIES.split()),
        "not defined in file libcu*with link time reference",
        "could not load library libcudnn",
        "unable to load any of {libcudnn",
        "could not locate cudnn",
        "cannot load symbol cudnn",
        "unable to load cu*. is it installed?",
        "cudnn_status_sublibrary_loading_failed",
        weight=7,
    ),
    suggests(
        "cudnn-no-free-memory gpu-memory-taken cudnn-version-mismatch",
        "could not create cudnn handle",
        "failed to create cublas handle",
        "cudnn_status_alloc_failed",
        "cublas_status_alloc_failed",
        "failed to create cusolverdn instance",
        "cusolver internal error",
        "error: cublas_status_not_initialized",
        "error: cudnn_status_internal_error",
    ),
    suggests(
        "cudnn-version-mismatch cudnn-no-free-memory cuda-library-missing",
        "dnn library initialization failed",
        "dnn library is not found",
        "failed to get convolution algorithm",
        "ret_check failure*dnn != nullptr",
        "fail to find the dnn implementation",
        "check failed: *getconvolve*algorithms",
        "error: cudnn_status_not_initialized",
        weight=2,
    ),
    suggests(
        "gpu-too-new cudnn-no-free-memory gpu-memory-taken",
        "cublas_status_execution_failed",
    ),
    suggests(
        "cudnn-no-free-memory gpu-memory-taken gpu-too-new",
        "blas *gem* launch failed",
        "without blas support",
        weight=1,
    ),
    suggests("gpu-too-old cudnn-version-mismatch gpu-too-new", "cudnn_status_execution_failed"),
]

COMPILER = [
    shows("libdevice-not-found", "libdevice not found", "libdevice is required by"),
    shows("libdevice-not-found", "can't find libdevice directory", effect=SURVIVABLE),
    shows("ptxas-buggy", "ptxas * has a bug"),
    shows(
        "ptxas-buggy",
        "ptxas*is known to miscompile",
        "miscompile certain edge cases around clamping",
        effect=WARNS,
    ),
    # For TensorFlow's own kernels the driver takes over. XLA stops.
    shows(
        "ptxas-too-old",
        "falling back to the cuda driver for ptx compilation",
        "ptxas does not support cc",
        effect=SURVIVABLE,
    ),
    shows(
        "ptxas-too-old",
        "requires ptxas version",
        "ptxas too old",
        "ptxas*unsupported .version",
    ),
    shows("ptxas-too-old", "is not defined for option 'gpu-name'", effect=SURVIVABLE),
    shows(
        "ptxas-missing",
        "ptxas returned an error*failed to launch ptxas",
        "error: *failed to launch ptxas",
        "no ptx compilation provider is available",
    ),
    shows(
        "ptxas-missing",
        "failed to launch ptxas",
        "couldn't invoke ptxas",
        "couldn't get ptxas",
        "couldn't find a suitable version of ptxas",
        "cannot spawn child process*ptxas",
        "ptxas not found",
        "relying on driver to perform ptx compilation",
        effect=SURVIVABLE,
    ),
    shows(
        "xla-compile-failed",
        "detected unsupported operations when trying to compile graph",
        "autotuner could not find any supported configs",
        "autotuning failed for hlo",
        "no valid config found",
        "must be a compile-time constant",
        "xla compilation requires",
    ),
    suggests(
        "xla-compile-failed gpu-out-of-memory cudnn-version-mismatch",
        "failed to determine best cudnn convolution algorithm",
        weight=3,
    ),
    suggests(
        "cudnn-no-free-memory gpu-out-of-memory cudnn-version-mismatch",
        "no algorithm worked!",
        weight=3,
    ),
    suggests(
        "ptxas-too-old",
        "error: *ptxas exited with non-zero error code",
        "error: *nvlink exited with non-zero error code",
        weight=3,
    ),
    suggests("libdevice-not-found ptxas-missing", "jit compilation failed", weight=2),
]
