"""Messages of Slurm, the container runtimes, file systems and networks."""

from tfcontainer.node.logs.signatures.kinds import besides, shows, suggests

JOB_SCRIPTS = [
    shows(
        "site-setup-failed",
        "error: the set-up in the site profile failed",
        "error: the set-up on line * failed",
        "error: the site's bind-command failed",
    ),
    shows("runtime-missing", "error: this node has no *load its module first"),
    shows("check-cannot-run", "error: check needs python"),
    besides("task-failed", "error: rank * failed with exit status"),
    besides(
        "module-not-found",
        "the following module(s) are unknown",
        "unable to locate a modulefile for",
        "these module(s) or extension(s) exist but cannot be loaded",
    ),
]

SLURM = [
    shows(
        "slurm-oom-kill",
        "oom-kill event",
        "oom_kill event",
        "exceeded job memory limit",
        "exceeded step memory limit",
        "exceeded memory limit*being killed",
        "srun: error: *out of memory",
        "state=out_of_memory",
    ),
    shows("slurm-time-limit", "due to time limit", "state=timeout"),
    shows(
        "job-interrupted",
        "cancelled at * due to preemption",
        "cancelled at * due to node failure",
        "state=preempted",
        "state=node_fail",
    ),
    # A step is also cancelled when one of its tasks fails, so only the job's line counts.
    besides("job-cancelled", " job * on * cancelled at ", "state=cancelled"),
    shows(
        "wrong-partition",
        "requested node configuration is not available",
        "invalid generic resource (gres) specification",
        "invalid partition",
        "no partition specified",
        "requested partition configuration not available",
    ),
    shows(
        "crlf-script",
        "contains dos line breaks",
        "$'\\r': command not found",
        "^m: bad interpreter",
        "\\r': no such file or directory",
        "\\r\u2019: no such file or directory",
        "unexpected token `$'*\\r''",
    ),
]

CONTAINERS = [
    shows(
        "bind-source-missing",
        "mount source * doesn't exist",
        "bind source path does not exist",
        "unable to add * to mount list*no such file",
        "while mounting*can't stat",
    ),
    shows(
        "userns-disabled",
        "failed to create user namespace",
        "namespace requires privileges",
        "may need to enable user namespaces",
        "user namespace*disabled",
        "requires either a suid installation or unprivileged user namespaces",
        "could not write info to setgroups",
        "unshare failed: operation not permitted",
    ),
    suggests(
        "image-wrong-arch",
        "exec format error",
        note="A script with no #! line gives this too.",
        weight=2,
    ),
    shows("sif-not-mountable", "failed to open /dev/fuse", "fuse: device not found"),
    shows(
        "image-wrong-arch",
        "architecture*could not run on the host",
        "image targets *, cannot run on",
        "platform*does not match the detected host platform",
    ),
    shows(
        "squashfs-compression",
        "squashfs image was compressed with",
        "squashfs image uses * compression",
        "unknown compression algorithm",
        "filesystem uses * compression, this is unsupported",
    ),
    shows("sif-truncated", "sif image * is corrupted", "wrong partition size"),
    suggests(
        "sif-truncated squashfs-compression",
        "bad superblock",
        "image format not recognized",
        "something went wrong trying to read the squashfs image",
        note="`tfcontainer inspect IMAGE` says whether the file is whole.",
    ),
    shows(
        "command-not-found",
        "executable file not found in $path",
        "fatal:   stat *: no such file or directory",
        "exec: *: not found",
        "error: * is not a command.",
    ),
    suggests(
        "command-not-found",
        "fatal:   permission denied",
        note="A script that is not executable gives this.",
    ),
    shows("nv-glibc-mismatch", "glibc_*not found (required by /.singularity.d/libs"),
    shows("ld-preload-leak", "glibc_*not found (required by *xalt"),
    suggests("ld-preload-leak pythonpath-leak user-site-leak", "version `glibc*not found"),
    suggests(
        "no-gpu-on-node no-gpu-requested",
        "could not find any nv files on this host",
        "could not find any nv libraries on this host",
        "could not find any nv binaries on this host",
        gpu_absent=True,
    ),
    suggests("nv-libs-off-path nv-flag-missing", "couldn't find libnvidia-ml.so"),
    shows("nv-flag-missing", "the nvidia driver was not detected"),
]

FILES = [
    shows("disk-quota", "disk quota exceeded"),
    shows(
        "shm-too-small",
        "/dev/shm*no space left",
        "error while creating shared memory segment",
        "failed to extend /dev/shm",
        "posix_fallocate failed*no space left",
        "insufficient shared memory",
    ),
    shows("disk-quota", "no space left on device"),
    shows("hdf5-file-locking", "unable to lock file", "file locking disabled on this file system"),
    shows(
        "tmpdir-not-bound",
        "temp_directory_path",
        "no usable temporary directory",
        "mktemp: failed to create",
        "error in tempfile()",
        "cannot create temp file for here-document",
        "couldn't get temp cubin file name",
    ),
    shows(
        "image-read-only",
        "read-only file system: */opt/tf/",
        "/opt/tf/*read-only file system",
        "read-only file system: *-packages",
    ),
    suggests(
        "path-not-bound image-read-only",
        "read-only file system",
        note="If that path exists on the host, it was not bound.",
    ),
    suggests(
        "path-not-bound",
        "error changing the container working directory",
        "could not chdir to",
        note="This applies only in a container, and if that path exists on the host.",
        weight=1,
    ),
    shows(
        "file-not-found",
        "could not open image*no such file or directory",
        "slurm_script: line *: cd: *no such file or directory",
    ),
    suggests(
        "file-not-found path-not-bound",
        "can't open file*no such file or directory",
        "filenotfounderror",
        note="If that path exists on the host, it was not bound.",
        weight=1,
    ),
]

NETWORK = [
    shows("grpc-proxy", "scheme not supported in proxy uri", "http proxy returned response code"),
    shows(
        "grpc-port-in-use",
        "address already in use",
        "could not start grpc server",
        "no address added out of total",
    ),
    shows("nccl-wrong-interface", "nccl*no socket interface found"),
    suggests(
        "nccl-wrong-interface",
        "nccl warn*connect*",
        note="NCCL_DEBUG=INFO shows the interface in use. A worker that died gives this too.",
    ),
    suggests(
        "no-internet",
        "url fetch failure",
        "network is unreachable",
        "temporary failure in name resolution",
        "urlopen error",
        "max retries exceeded with url",
        "couldn't connect to 'https://",
        "could not resolve host",
        note="A wrong address gives this too.",
    ),
    suggests(
        "grpc-proxy grpc-port-in-use",
        "failed to connect to all addresses",
        "createsession still waiting for response from worker",
        note="A worker that died gives this too: look for an earlier error.",
        weight=2,
    ),
]
