"""What the probes saw, free of judgement.

`check --json` prints these under "facts", so their fields are part of the JSON contract.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from tfcontainer.diagnosis import allocation
from tfcontainer.diagnosis.allocation import Allocation


@dataclass
class Request:
    """What the user asked to have checked."""

    cpu: bool = False
    quick: bool = False
    gpus: int = 1
    python: str | None = None
    library: str | None = None
    """A C API library, checked in place of a Python."""


@dataclass
class Host:
    """The machine, and the container and the job that the check runs in."""

    hostname: str = ""
    system: str = ""
    container: str | None = None
    """`apptainer` (Singularity too), `docker`, or None."""
    image: dict[str, str] = field(default_factory=dict)
    """tfcontainer's labels, in an image that it built."""
    has_avx: bool = True
    cpus: int = 0
    """The cores of the whole node."""
    nvidia_cards: int = 0
    kernel_driver: str | None = None
    has_uvm_device: bool = False
    profiling_is_restricted: bool = False
    bound_libraries: list[str] = field(default_factory=list)
    """The names of the host's libraries that --nv put in the container."""
    environment: dict[str, str] = field(default_factory=dict)
    """Only a fixed list of variables, so that a report holds no secret and can be shared."""
    memory_limit_mib: int | None = None
    """The scheduler's or the control group's, whichever is lower."""

    @property
    def allocation(self) -> Allocation | None:
        return allocation.read(self.environment, self.hostname)


@dataclass
class Package:
    """A Python package that TensorFlow is particular about."""

    name: str
    path: str
    version: str | None = None
    wanted: str = ""
    """The versions that TensorFlow's metadata allows."""
    hides_own_copy_through: str | None = None
    """`PYTHONPATH` or `~/.local`, if the environment has a copy that this one hides."""


@dataclass
class AddOn:
    """A package that is released for certain versions of TensorFlow."""

    name: str
    version: str
    wants: list[str]
    """The versions that it allows: one entry for each platform that it tells apart."""


@dataclass
class SharedFile:
    """A library that several of NVIDIA's wheels install, each over the other."""

    path: str
    wheels: list[str]
    """Like nvidia-cudnn-cu12==9.3.0."""


@dataclass
class Build:
    """A TensorFlow installation, as its files describe it."""

    python: str | None = None
    path: str | None = None
    version: str | None = None
    has_cuda: bool = False
    cuda: str | None = None
    cudnn: str | None = None
    capabilities: list[int] = field(default_factory=list)
    """The compute capabilities that it has code for, times ten."""
    ptx: list[int] = field(default_factory=list)
    """Those that it also has PTX for, which a driver can compile for later GPUs."""
    library_versions: dict[str, str] = field(default_factory=dict)
    """Like {"cublas": "12"}."""
    needs_from_table: bool = False
    """The build did not say which CUDA it needs, so the official release's is assumed."""
    loader: str | None = None
    """The TensorFlow library that loads CUDA's, and whose search path therefore applies."""
    packages: list[Package] = field(default_factory=list)
    toolkit: str | None = None
    """The folder of the CUDA toolkit that it was built with. XLA still looks there."""
    add_ons: list[AddOn] = field(default_factory=list)
    shared_files: list[SharedFile] = field(default_factory=list)


@dataclass
class Library:
    """A shared library, and what came of loading it."""

    name: str
    path: str | None = None
    error: str | None = None
    required: bool = True
    version: str | None = None
    missing: str | None = None
    """The file that was not found: this library, or one that it depends on."""
    nearby: list[str] = field(default_factory=list)
    """Copies of that file, in any version, that are off the search path."""


@dataclass
class GpuCode:
    """Which GPUs a library has code for, as its fat binaries say."""

    library: str
    """Like TensorFlow or cuDNN."""
    path: str
    targets: list[str] = field(default_factory=list)
    """Like sm_80 for a binary, and compute_90 for PTX."""
    is_complete: bool = False
    """Whether it has no other targets. Reading stops once those that matter have been seen."""
    elementwise: list[str] = field(default_factory=list)
    """The targets of TensorFlow's element-wise kernels, which are compiled apart."""


@dataclass
class Status:
    """A call into the driver that failed."""

    call: str
    code: int
    text: str

    def __str__(self) -> str:
        return f"{self.call} returned {self.code} ({self.text})"


@dataclass
class Gpu:
    """One GPU, as the driver describes it."""

    index: int
    name: str = ""
    capability: int = 0
    """The compute capability times ten, or 0 if the driver did not tell it."""
    memory_mib: int = 0
    free_mib: int | None = None
    exclusive: bool = False
    error: Status | None = None
    has_virtual_memory: bool | None = None


@dataclass
class Driver:
    """NVIDIA's driver, as libcuda.so.1 shows it."""

    library: Library
    cuda: str | None = None
    """The newest CUDA that the driver knows."""
    error: Status | None = None
    gpus: list[Gpu] = field(default_factory=list)


@dataclass
class Nvml:
    """The driver's management library, which TensorFlow needs from 2.21."""

    library: Library
    driver_version: str | None = None
    error: Status | None = None


@dataclass
class Toolkit:
    """What XLA needs in order to compile for a GPU."""

    data_dir: str | None = None
    libdevice: str | None = None
    ptxas: str | None = None
    ptxas_version: str | None = None
    ptxas_error: str | None = None
    ptxas_capabilities: list[int] = field(default_factory=list)
    nearby: dict[str, str | None] = field(default_factory=dict)
    """Folders that have libdevice, each with the version of its ptxas."""


@dataclass
class Surroundings:
    """The files, limits and network settings that a program will meet."""

    temporary_errors: dict[str, str] = field(default_factory=dict)
    """For each of TMPDIR and its like that cannot be written to, the error's name."""
    folder: str = ""
    folder_error: str | None = None
    lock_error: str | None = None
    invisible: list[str] = field(default_factory=list)
    """Paths that the job refers to, but that do not exist here."""
    cores: int = 1
    thread_limit: int | None = None
    shm_free_mib: int | None = None
    interfaces: list[str] = field(default_factory=list)
    workers: list[str] = field(default_factory=list)
    """The addresses in TF_CONFIG."""
    proxied_workers: list[str] = field(default_factory=list)
    own_port_in_use: bool = False
    graphics_errors: list[str] = field(default_factory=list)
    """Why graphics libraries that --nv brought in, and that a package needs, do not load."""
    compile_cache: str = ""
    """Where the driver keeps what it compiles."""
    compile_cache_is_writable: bool = True

    @property
    def has_several_nodes(self) -> bool:
        return len({worker.rpartition(":")[0] for worker in self.workers}) > 1


@dataclass
class Port:
    """A port of an adapter for a fast network between nodes."""

    device: str
    number: str
    kind: str
    """Such as InfiniBand or RoCE."""
    is_active: bool
    rate: str = ""

    def __str__(self) -> str:
        return f"{self.device}:{self.number}"


@dataclass
class Fabric:
    """The node's fast network, such as InfiniBand, and what NCCL needs in order to use it."""

    ports: list[Port]
    locked_memory_kib: int | None = None
    """The limit on locked memory (ulimit -l), or None if there is none."""
    verbs: Library | None = None
    opened: list[str] | None = None
    """The devices that libibverbs opens. A quick check on one node does not try them."""
    plugin: Library | None = None
    """NCCL's plugin, for a network that it does not know itself."""


@dataclass
class Computation:
    """The result of one test computation on one device."""

    device: str
    name: str
    deviation: float | None = None
    """The largest difference from the reference, over the reference's largest value."""
    error: str | None = None


@dataclass
class Run:
    """What TensorFlow did once imported."""

    devices: list[str] = field(default_factory=list)
    computations: list[Computation] = field(default_factory=list)
    output: list[str] = field(default_factory=list)
    """Its last warnings and errors."""
    teraflops: dict[str, float] = field(default_factory=dict)
    """For each GPU that computes correctly, how fast it multiplies large float32 matrices."""


@dataclass
class Failure:
    """A probe that raised, crashed or hung."""

    step: str
    outcome: str
    output: list[str] = field(default_factory=list)
    signal: int | None = None
    """The one that killed it."""


@dataclass
class Facts:
    """Everything that the probes saw. None marks what was not probed, or not reached."""

    request: Request
    host: Host
    build: Build | None = None
    driver: Driver | None = None
    nvml: Nvml | None = None
    libraries: list[Library] | None = None
    toolkit: Toolkit | None = None
    surroundings: Surroundings | None = None
    run: Run | None = None
    run_with_memory_growth: Run | None = None
    failures: list[Failure] = field(default_factory=list)
    gpu_code: list[GpuCode] = field(default_factory=list)
    fabric: Fabric | None = None
    sum_failure: list[str] | None = None
    """How a sum across the GPUs through NCCL failed. Empty if it passed."""
    sum_failure_without_peer_to_peer: list[str] | None = None

    @property
    def has_several_nodes(self) -> bool:
        """Whether the job spans several nodes, according to its scheduler or to TF_CONFIG."""
        job = self.host.allocation
        if job and job.nodes > 1:
            return True
        return bool(self.surroundings and self.surroundings.has_several_nodes)

    @property
    def gpus(self) -> list[Gpu]:
        """The GPUs that the driver lists. Empty if it was not reached."""
        return self.driver.gpus if self.driver else []

    @property
    def capabilities(self) -> list[int]:
        """The compute capability of each GPU that told it, times ten."""
        return [gpu.capability for gpu in self.gpus if gpu.capability]
