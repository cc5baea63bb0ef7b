"""Every known cause of a failure, with its fix, for `check`, `explain` and the manual.

To add a cause, put it under its symptom here, report it from node/diagnosis or
node/logs/signatures, and run `./inv docs`. node/fixes.py and node/tfcheck/wording.py have the fixes
for other schedulers, runtimes and tfcheck.pyz.

The ids are part of the JSON contract. No fix needs root, or takes a GPU that the job was not given.
"""

from __future__ import annotations

from typing import NamedTuple


class Cause(NamedTuple):
    title: str
    """What happened. It is the finding's summary, unless the facts allow a more exact one."""
    fix: str


EXCLUDE_NODE = "node (sbatch --exclude=NODE)"
"""Outside Slurm, node/fixes.py replaces these words."""
USE_ANOTHER_NODE = f"Use another {EXCLUDE_NODE}, and send this report to your cluster's support."
_INSTALL_NVCC = (
    "In an image, remove what changes XLA_FLAGS or PATH from your script, or build the image "
    "again. Elsewhere, pip install --upgrade nvidia-cuda-nvcc-cu12 (cu11 for CUDA 11), which has "
    "ptxas and libdevice. Then export PATH=DIR/bin:$PATH XLA_FLAGS=--xla_gpu_cuda_data_dir=DIR, "
    "where DIR is its site-packages/nvidia/cuda_nvcc. For CUDA 10, load a CUDA module, and DIR is "
    "$CUDA_HOME."
)

_NO_GPU_LISTED = "TensorFlow lists no GPU, or trains on the CPU"
_NO_DRIVER = "The driver does not start"

BY_SYMPTOM = {
    _NO_GPU_LISTED: {
        "no-gpu-on-node": Cause(
            "The machine has no GPU, as on a login node.",
            "Run on a GPU node: tfcontainer submit --gpus 1 IMAGE -- COMMAND. To check the CPU "
            "alone, add --cpu to check.",
        ),
        "no-gpu-requested": Cause(
            "The job did not ask for a GPU.",
            "Ask Slurm for one with --gpus=1 or --gres=gpu:1, and choose a partition that has "
            "GPUs. To list those: sinfo -o '%P %G'",
        ),
        "not-on-allocated-node": Cause(
            "The command ran in salloc's shell, which stays on the login node.",
            "Put srun before the command, which starts it on the job's node: "
            "srun tfcontainer run IMAGE -- COMMAND",
        ),
        "too-few-gpus": Cause(
            "There are fewer GPUs than the program expects.",
            "Ask Slurm for that many GPUs on each node (--gres=gpu:N), or have the program use "
            "fewer.",
        ),
        "nv-flag-missing": Cause(
            "The container was started without the host's NVIDIA driver.",
            "Add --nv to apptainer or singularity (with Docker: --gpus all). tfcontainer run and "
            "submit add it themselves, unless --gpus is 0.",
        ),
        "nv-libs-off-path": Cause(
            "--nv put the NVIDIA driver in the container, but LD_LIBRARY_PATH no longer names its "
            "folder.",
            "Add to LD_LIBRARY_PATH rather than replacing it. In the container, run: export "
            'LD_LIBRARY_PATH="$LD_LIBRARY_PATH:/.singularity.d/libs"',
        ),
        "visible-devices-wrong": Cause(
            "CUDA_VISIBLE_DEVICES names no usable GPU.",
            "Leave CUDA_VISIBLE_DEVICES as the scheduler set it: remove what sets it from your "
            "scripts and shell profile.",
        ),
        "mig-one-instance": Cause(
            "The job has several slices of a GPU (MIG instances), and a process can use only one.",
            "Start one task for each slice (srun --gpus-per-task=1), or ask for whole GPUs.",
        ),
        "cpu-only-build": Cause(
            "This TensorFlow was built without CUDA.",
            "Use a GPU image (tfcontainer build), or pip install 'tensorflow[and-cuda]' in place "
            "of tensorflow-cpu.",
        ),
        "cuda-library-missing": Cause(
            "A CUDA library that TensorFlow needs does not load.",
            "On the GPU node, run 'tfcontainer check --python PYTHON', where PYTHON is your job's "
            "Python: it names the library and prints the command that fixes it. Or use an image: "
            "tfcontainer build",
        ),
        "pip-cuda-wheels-not-found": Cause(
            "NVIDIA's CUDA packages from pip are installed, but TensorFlow does not look in them.",
            "Add their site-packages/nvidia/*/lib folders to LD_LIBRARY_PATH. 'tfcontainer check "
            "--python PYTHON' prints the command to type.",
        ),
        "nvml-missing": Cause(
            "NVML, the driver's management library, does not start, so TensorFlow 2.21 and later "
            "list no GPU.",
            "Start the container with --nv, which adds libnvidia-ml.so.1 (with Docker: -e "
            "NVIDIA_DRIVER_CAPABILITIES=compute,utility). If you already do, ask your cluster's "
            "support to list that file in nvliblist.conf.",
        ),
        "cuda-after-fork": Cause(
            "A forked child process used the GPU after its parent had, which CUDA does not allow.",
            "Call multiprocessing.set_start_method('spawn') before starting workers.",
        ),
    },
    _NO_DRIVER: {
        "driver-not-loaded": Cause(
            "The node has a GPU, but no driver is loaded.", USE_ANOTHER_NODE
        ),
        "driver-too-old": Cause(
            "The node's NVIDIA driver is too old for the CUDA version that TensorFlow needs.",
            "Use a node with a newer driver, or a TensorFlow built for an older CUDA.",
        ),
        "driver-kernel-mismatch": Cause(
            "The NVIDIA driver's library and its kernel module have different versions.",
            USE_ANOTHER_NODE,
        ),
        "stub-libcuda": Cause(
            "The libcuda.so.1 that loads is a placeholder for compiling (a stub), not the NVIDIA "
            "driver.",
            "Take the folder that ends in /stubs out of LD_LIBRARY_PATH. In a container, run with "
            "--nv.",
        ),
        "compat-libcuda-unusable": Cause(
            "A forward-compatibility libcuda.so.1 hides the driver's, and does not work here.",
            "Take the folder that ends in /compat out of LD_LIBRARY_PATH.",
        ),
        "nvidia-uvm-not-loaded": Cause(
            "The node has not loaded nvidia_uvm, a part of the NVIDIA driver that CUDA needs.",
            "On the node, before starting a container, run: nvidia-modprobe -u -c=0",
        ),
        "fabric-manager-down": Cause(
            "NVIDIA's Fabric Manager, which connects the node's GPUs, is not ready.",
            USE_ANOTHER_NODE,
        ),
        "nv-glibc-mismatch": Cause(
            "A library that --nv added from the host needs a newer C library (glibc) than the "
            "image has.",
            "Use an image that is based on a newer Linux. If the library is for graphics (libGL), "
            "use packages that need no display, such as opencv-python-headless.",
        ),
    },
    "The GPU is listed, but computing on it fails": {
        "gpu-exclusive-busy": Cause(
            "The GPU takes one process at a time (exclusive mode), and another process has it.",
            "Run only one process on each GPU. If nvidia-smi shows one that is not yours, tell "
            "your cluster's support.",
        ),
        "gpu-not-granted": Cause(
            "The job sees a GPU that Slurm did not give it, and which may be another job's.",
            "Ask Slurm for one: --gpus=1 or --gres=gpu:1. If your site gives GPUs by partition "
            "alone, ignore this.",
        ),
        "gpu-too-old": Cause(
            "The GPU is too old for this TensorFlow or its CUDA libraries.",
            "Ask for a newer type of GPU, or use an older TensorFlow.",
        ),
        "gpu-too-new": Cause(
            "The GPU is newer than those that this TensorFlow was built for.",
            "Ask for an older type of GPU, or use a TensorFlow that is built for this one. "
            "'tfcontainer stacks --gpu NAME' says which are.",
        ),
        "gpu-arch-not-built": Cause(
            "This TensorFlow was not built for this type of GPU.",
            "Use a TensorFlow that is built for the GPU's compute capability, such as an official "
            "release from pip.",
        ),
        "gpu-feature-missing": Cause(
            "The GPU lacks a feature that this TensorFlow needs, such as virtual memory "
            "management.",
            "Ask for a whole GPU rather than a virtual one, or use TensorFlow 2.21 or earlier.",
        ),
        "gpu-hardware-fault": Cause("The GPU is faulty.", USE_ANOTHER_NODE),
        "gpu-wrong-result": Cause("The GPU computes wrong results.", USE_ANOTHER_NODE),
        "cudnn-version-mismatch": Cause(
            "The cuDNN that loads is not the one TensorFlow was built for.",
            "Unload any cuDNN module ('module list' shows them). Then pip install "
            "nvidia-cudnn-cu12 (cu11 for CUDA 11), at the version that TensorFlow was built with.",
        ),
        "xla-compile-failed": Cause(
            "XLA, TensorFlow's compiler, cannot compile one of the model's operations.",
            "Turn XLA off: model.compile(jit_compile=False). If the message says that there is no "
            "algorithm for a convolution, a newer cuDNN may have one.",
        ),
        "libdevice-not-found": Cause(
            "XLA, TensorFlow's compiler, cannot find CUDA's file libdevice.10.bc.",
            _INSTALL_NVCC,
        ),
        "ptxas-missing": Cause(
            "XLA, TensorFlow's compiler, needs CUDA's program ptxas, and finds none that runs.",
            _INSTALL_NVCC,
        ),
        "ptxas-too-old": Cause(
            "CUDA's program ptxas, which TensorFlow compiles with, does not fit the GPU or driver.",
            _INSTALL_NVCC,
        ),
        "ptxas-buggy": Cause(
            "CUDA's program ptxas, which TensorFlow compiles with, has a known bug that can give "
            "wrong results.",
            _INSTALL_NVCC,
        ),
    },
    "Memory, threads, disk or time run out": {
        "gpu-memory-taken": Cause(
            "Other processes are using the GPU's memory.",
            "Run nvidia-smi on the node to list them. End any that are yours, such as an earlier "
            "run or a notebook, or ask for another GPU.",
        ),
        "cudnn-no-free-memory": Cause(
            "TensorFlow reserved all of the GPU's memory, so cuDNN or cuBLAS could not start.",
            "Have TensorFlow take memory only as it needs it: export "
            "TF_FORCE_GPU_ALLOW_GROWTH=true",
        ),
        "gpu-out-of-memory": Cause(
            "The model and batch do not fit in the GPU's memory.",
            "Lower the batch size, use mixed precision, or ask for a GPU with more memory.",
        ),
        "slurm-oom-kill": Cause(
            "The job used more main memory than it asked for.",
            "Ask for more with --mem, or shrink shuffle and prefetch buffers.",
        ),
        "slurm-time-limit": Cause(
            "The job reached its time limit.",
            "Ask for more with --time, and save checkpoints to resume from.",
        ),
        "thread-limit": Cause(
            "TensorFlow starts more threads than this machine allows you.",
            "Have it start fewer: export TF_NUM_INTEROP_THREADS=2 TF_NUM_INTRAOP_THREADS=4 "
            "OMP_NUM_THREADS=4",
        ),
        "open-files-limit": Cause(
            "The program has too many files open.",
            'Raise the limit before the command: ulimit -n "$(ulimit -Hn)". If the count keeps '
            "growing, close files after use.",
        ),
        "shm-too-small": Cause(
            "/dev/shm, the memory that processes share, is too small.",
            "Have the GPUs exchange data without it: export NCCL_SHM_DISABLE=1 (with Docker: "
            "--shm-size=1g)",
        ),
        "disk-quota": Cause(
            "A disk is full, or you have reached your quota on it.",
            "Free some space, or set TMPDIR, APPTAINER_TMPDIR, APPTAINER_CACHEDIR and "
            "TFCONTAINER_CACHE to folders on a larger disk, such as your scratch space.",
        ),
    },
    "Importing TensorFlow fails, or the wrong packages load": {
        "tensorflow-missing": Cause(
            "This Python has no TensorFlow.",
            "Use the Python that has it: activate its environment, or name it with --python.",
        ),
        "package-missing": Cause(
            "The program imports a package that this Python does not have.",
            "Add it to the file that lists your packages, and run tfcontainer build again (the "
            "first time, with --project .). Outside an image, pip install it. If it is your own "
            "code, check its name and folder.",
        ),
        "cpu-no-avx": Cause(
            "The processor is too old: it lacks the AVX instructions, which TensorFlow needs.",
            "Ask for newer nodes with sbatch --constraint=FEATURE. To list the features: sinfo -o "
            "'%N %f'",
        ),
        "user-site-leak": Cause(
            "Python loads packages from ~/.local in place of the environment's own.",
            "Have Python ignore ~/.local: export PYTHONNOUSERSITE=1",
        ),
        "pythonpath-leak": Cause(
            "Python loads packages from PYTHONPATH in place of the environment's own.",
            "Leave out any --env PYTHONPATH. Before the command, run: unset PYTHONPATH",
        ),
        "ld-preload-leak": Cause(
            "LD_PRELOAD loads a library of the host's into the container's programs.",
            "Before starting the container, run: unset LD_PRELOAD APPTAINERENV_LD_PRELOAD "
            "SINGULARITYENV_LD_PRELOAD",
        ),
        "numpy-abi-mismatch": Cause(
            "This version of NumPy does not work with this TensorFlow.",
            "Run 'pip check', and install the NumPy that it asks for. Before TensorFlow 2.18: pip "
            "install 'numpy<2'",
        ),
        "protobuf-mismatch": Cause(
            "This version of protobuf does not work with this TensorFlow.",
            "Run 'pip check', and install the protobuf that it asks for. Before TensorFlow 2.12: "
            "pip install 'protobuf<3.21'",
        ),
        "package-version-mismatch": Cause(
            "Two packages' versions do not work together, as with an add-on for another "
            "TensorFlow.",
            "Install versions that were released for each other, in one pip install command so "
            "that pip can match them. 'pip check' lists declared conflicts.",
        ),
        "cuda-wheel-conflict": Cause(
            "NVIDIA's pip packages for two CUDA versions have overwritten each other's files.",
            "Uninstall both sets of nvidia-* packages ('pip list' shows them) and install one "
            "again, or keep TensorFlow and PyTorch in separate environments.",
        ),
        "system-library-missing": Cause(
            "A system library that a package needs, such as libGL, is not installed.",
            "Add its conda-forge package (libgl for libGL) to the image or environment, or load "
            "its module. For OpenCV, use opencv-python-headless in place of opencv-python.",
        ),
        "system-library-too-old": Cause(
            "A system library, such as glibc or libstdc++, is older than a package needs.",
            "Use an image, which brings its own: tfcontainer build. For libstdc++ alone, install "
            "conda-forge's libstdcxx and put $CONDA_PREFIX/lib first on LD_LIBRARY_PATH.",
        ),
        "keras3-mismatch": Cause(
            "Code for Keras 2 is running on Keras 3, the default from TensorFlow 2.16.",
            "pip install the tf-keras of your TensorFlow's version, export TF_USE_LEGACY_KERAS=1, "
            "and use tf.keras rather than 'import keras'.",
        ),
        "tf-keras-missing": Cause(
            "Keras 2 was asked for, but tf_keras is not installed.",
            "pip install the tf-keras of your TensorFlow's version (another would replace "
            "TensorFlow), or unset TF_USE_LEGACY_KERAS.",
        ),
    },
    "Files cannot be found, written or downloaded": {
        "file-not-found": Cause(
            "A file's name is misspelt, or the file is not there.",
            "Check the name. A relative path starts from the folder where you submitted the job.",
        ),
        "path-not-bound": Cause(
            "A file or folder of the host is not visible in the container.",
            "Bind it into the container: --bind /that/path",
        ),
        "tmpdir-not-bound": Cause(
            "The folder for temporary files is missing or cannot be written to.",
            'Bind it into the container (--bind "$TMPDIR"), or use /tmp: unset TMPDIR TMP TEMP',
        ),
        "image-read-only": Cause(
            "The program writes into the image, which is read-only.",
            "To add packages: tfcontainer build --requirements requirements.txt. Write other "
            "files to a folder of the host, such as one given to --bind. For files that need not "
            "be kept, give Apptainer --writable-tmpfs.",
        ),
        "permission-denied": Cause(
            "The program does not have permission to read or write a file.",
            "Use a folder of your own, or ask its owner for access. 'namei -l PATH' shows which "
            "part of the path refuses you.",
        ),
        "file-system-error": Cause(
            "The file system failed, with a stale handle or an I/O error.",
            "Submit the job again, and do not replace files that a running job has open. If it "
            "happens again, give your cluster's support the path and the time.",
        ),
        "file-damaged": Cause(
            "A file is cut short or damaged, or is not in the format that the program reads.",
            "Compare its size with the original's, and copy or download it again. If a killed job "
            "was writing it, use the previous checkpoint. Name a TensorFlow checkpoint by its "
            "prefix, without .index or .data.",
        ),
        "weights-mismatch": Cause(
            "The saved weights do not fit the model.",
            "Build the model with the code, settings and Keras version that saved them. To train "
            "a changed model from the start, give it an empty checkpoint folder.",
        ),
        "hdf5-file-locking": Cause(
            "HDF5 tries to lock its files (such as .h5), and this file system does not allow that.",
            "Turn the locking off: export HDF5_USE_FILE_LOCKING=FALSE",
        ),
        "no-internet": Cause(
            "The node cannot reach the internet.",
            "Download the data and weights on the login node first, and have the job read those "
            "files.",
        ),
    },
    "The job or the container does not start": {
        "wrong-partition": Cause(
            "No node of the partition has what the job asks for.",
            "Compare the request with each partition's GPUs, cores, memory and time limit: sinfo "
            "-o '%P %G %c %m %l'",
        ),
        "job-refused": Cause(
            "Slurm did not accept the job.",
            "Correct what Slurm's message names. If Slurm did not answer, submit the job again. To "
            "list your accounts and their limits: sacctmgr show associations user=$USER",
        ),
        "job-pending": Cause(
            "The job has not started.", "Wait. For Slurm's estimate: squeue --start --jobs JOBID"
        ),
        "job-never-starts": Cause(
            "The job is queued, but waiting will not start it.",
            "Cancel it (scancel JOBID), correct what Slurm gives as the reason, and submit it "
            "again.",
        ),
        "log-not-writable": Cause(
            "Slurm could not open the job's log.",
            "Give --output and --error a folder that exists on the node, and that you may write "
            "to.",
        ),
        "crlf-script": Cause(
            "The script has Windows line endings, which Linux cannot run.",
            r"Convert them: sed -i 's/\r$//' SCRIPT",
        ),
        "site-setup-failed": Cause(
            "A command of the site profile's setup or bind-command failed.",
            "Correct it in the profile (--site, $TFCONTAINER_SITE or site.toml). "
            "'module spider NAME' lists a module's versions.",
        ),
        "variable-not-set": Cause(
            "A variable that --env passes on is not set in the job.",
            "Export it before sbatch. If sbatch has an --export, name it there too.",
        ),
        "module-not-found": Cause(
            "A module that the job loads does not exist on the node.",
            "Find its name with 'module spider NAME' or 'module avail'.",
        ),
        "module-load-failed": Cause(
            "A module exists but cannot load, or the module command itself does not work.",
            "'module spider NAME' says what to load first, and 'module purge' clears conflicts. "
            "If there is no module command, start the script with #!/bin/bash -l.",
        ),
        "conda-not-initialised": Cause(
            "The job's shell has not set conda up, so no environment was activated.",
            "Before 'conda activate', add: source CONDA/etc/profile.d/conda.sh, where CONDA is "
            "what 'conda info --base' prints. For micromamba: eval \"$(micromamba shell hook -s "
            'bash)"',
        ),
        "environment-not-found": Cause(
            "The environment that the script activates does not exist on the node.",
            "Activate it by its absolute path, on a file system that the nodes have. 'conda env "
            "list' shows conda's.",
        ),
        "runtime-missing": Cause(
            "The node has neither Apptainer nor Singularity on PATH.",
            "Find its module ('module avail apptainer singularity'). Load that before you submit, "
            "or in the site profile's setup.",
        ),
        "check-cannot-run": Cause(
            "The image has no Python 3.7 or later, which check needs.",
            "Pass --check off, and have your program make sure that it has a GPU.",
        ),
        "command-not-found": Cause(
            "A command was not found.",
            "Check its spelling. Start a script with its interpreter, and put no quotes around "
            "the whole command: -- python train.py. The host's programs are not in the image: add "
            "their conda packages with tfcontainer build --environment.",
        ),
        "container-start-failed": Cause(
            "The container runtime stopped before it ran the command.",
            "Correct what the quoted line names. To see more, start the image by hand on that "
            "node: apptainer --debug exec IMAGE true",
        ),
        "bind-source-missing": Cause(
            "A path given to --bind does not exist on the node.",
            "Give --bind an absolute path that exists on the compute node.",
        ),
        "squashfs-compression": Cause(
            "This Apptainer or Singularity cannot read the image's compression.",
            "Build the image again with gzip, which is tfcontainer's default.",
        ),
        "sif-truncated": Cause(
            "The image file is incomplete.",
            "Check that your disk quota has room for the image, and copy or build it again.",
        ),
        "image-wrong-arch": Cause(
            "The image is for another type of processor.",
            "Use an image built for the node's type of processor, which 'uname -m' prints there.",
        ),
        "userns-disabled": Cause(
            "This machine does not let you make user namespaces, which this way of running or "
            "building needs.",
            "To run, use the site's own Apptainer or Singularity (often a module). "
            "To build, use a machine where 'unshare -Ur true' works.",
        ),
        "sif-not-mountable": Cause(
            "This machine does not let you mount an image file (.sif).",
            "Use the site's own Apptainer or Singularity, or a folder image: give tfcontainer "
            "build or pull --format sandbox.",
        ),
    },
    "Workers on several nodes hang or fail": {
        "task-failed": Cause(
            "One task failed, which ended the others.",
            "Look for the error in that task's last lines. In the log, they start with its rank "
            "(its number).",
        ),
        "nccl-wrong-interface": Cause(
            "NCCL, which connects the GPUs, uses a network interface that does not reach the "
            "other nodes.",
            "Name one that does, as in: export NCCL_SOCKET_IFNAME=ib0. To list a node's "
            "interfaces: ls /sys/class/net",
        ),
        "nccl-network-failure": Cause(
            "NCCL, which connects the GPUs, cannot use the network between them.",
            "For InfiniBand, lift the limit on locked memory (ulimit -l unlimited, if the site "
            "allows it). To go on more slowly over TCP: export NCCL_IB_DISABLE=1",
        ),
        "nccl-slow-transport": Cause(
            "NCCL uses plain sockets (TCP) to connect the GPUs, which is slow between nodes.",
            "On one node, ignore this. Otherwise unset NCCL_IB_DISABLE, and install libibverbs "
            "(the conda package rdma-core) or your site's NCCL plugin.",
        ),
        "nccl-plugin-unusable": Cause(
            "NCCL's network plugin does not load.",
            "Put the plugin, and the libraries that it needs, on LD_LIBRARY_PATH; or unset "
            "NCCL_NET_PLUGIN. In a container, they load only if the image's C library (glibc) is "
            "new enough for them.",
        ),
        "memlock-too-low": Cause(
            "The limit on locked memory is too low for InfiniBand or RoCE.",
            "Put ulimit -l unlimited in the job's script. If that is refused, ask support to "
            "raise the limit for jobs. Docker needs --ulimit memlock=-1.",
        ),
        "worker-unreachable": Cause(
            "The workers could not connect to each other, or one of them stopped.",
            "Look for an earlier error in the other workers' output. If there is none, check that"
            " every address in TF_CONFIG is reachable and has a worker.",
        ),
        "grpc-proxy": Cause(
            "The workers try to reach each other through a web proxy.",
            "Before the command, run: unset http_proxy https_proxy grpc_proxy",
        ),
        "grpc-port-in-use": Cause(
            "A worker's port is already in use.",
            "In TF_CONFIG, give each task a port of its own, derived from the job's id.",
        ),
    },
    "The job runs, but wastes its GPUs": {
        "gpu-never-used": Cause(
            "The job had a GPU, but its program did not use it.",
            "Remove what hides the GPU or keeps the work on the CPU, such as setting "
            "CUDA_VISIBLE_DEVICES or tf.device('/CPU:0'). If the program needs no GPU, ask for "
            "none.",
        ),
        "gpu-idle": Cause(
            "The job's GPU has done no work for a long time.",
            "If the program hangs or computes on the CPU, cancel the job. Move long work that "
            "needs no GPU into a job of its own, or allow more time for it with --idle-limit "
            "MINUTES.",
        ),
        "gpus-unused": Cause(
            "The program used some of its GPUs, and not the others.",
            "Build the model under tf.distribute.MirroredStrategy().scope(), or ask for fewer "
            "GPUs.",
        ),
        "gpu-underused": Cause(
            "The GPU spent most of its time waiting, usually for input.",
            "Read input in parallel and prefetch it (tf.data.AUTOTUNE), ask for more cores, or "
            "use a larger batch.",
        ),
    },
    "The profiler shows no GPU activity": {
        "cupti-missing": Cause(
            "CUPTI, a CUDA library that only the profiler needs, does not load.",
            "pip install nvidia-cuda-cupti-cu12 (cu11 for CUDA 11), and add its lib folder to "
            "LD_LIBRARY_PATH.",
        ),
        "cupti-no-permission": Cause(
            "The driver lets only administrators use the GPU's performance counters.",
            "If profiling fails, turn it off (profile_batch=0), or ask support to allow it.",
        ),
    },
    "Anything else": {
        "job-cancelled": Cause(
            "The job was cancelled.",
            "If you did not mean to cancel it, submit it again. 'sacct -X -j JOBID -o state%30' "
            "names the user who cancelled it.",
        ),
        "job-interrupted": Cause(
            "The job was stopped to make room for another (preempted), or its node failed.",
            "Submit it again, and save checkpoints to resume from.",
        ),
        "program-error": Cause(
            "Your program raised an exception.",
            "Correct the program, or its input, at the line quoted.",
        ),
        "program-exited": Cause(
            "The program ended with an exit status other than 0, and its output does not show why.",
            "Read the end of its output, and look up what that status means for this program.",
        ),
        "program-crashed": Cause(
            "The program crashed, with a signal such as SIGSEGV or SIGABRT.",
            "Run it with python -X faulthandler, which prints the line at which it crashes. "
            "Compiled packages that were built for other versions are a common reason.",
        ),
        "program-hung": Cause(
            "The program stopped making progress, and used no CPU time.",
            "To see where it waits, call faulthandler.dump_traceback_later(600) at the program's "
            "start. Also look in the log for a worker or data loader that died earlier.",
        ),
        "harmless": Cause("A message that looks alarming, but is not.", "None is needed."),
        "unknown": Cause(
            "Something failed, and no known cause fits.",
            "Start from the quoted line. If it does not come from your own program, send this "
            "whole report and the job's script to your cluster's support.",
        ),
    },
}

CAUSES = {name: cause for group in BY_SYMPTOM.values() for name, cause in group.items()}
NO_GPU = {*BY_SYMPTOM[_NO_GPU_LISTED], *BY_SYMPTOM[_NO_DRIVER]}
"""The causes that leave TensorFlow without a GPU."""
