"""The rules whose facts no simulation can stage: hardware, the kernel and file systems."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from tfcontainer.diagnosis.versions import allows
from tfcontainer.node.facts import (
    Build,
    Computation,
    Driver,
    Facts,
    Failure,
    Gpu,
    Host,
    Library,
    Nvml,
    Package,
    Request,
    Run,
    Status,
    Surroundings,
    Toolkit,
)
from tfcontainer.node.rules import diagnose

ABSENT = Library("libcuda.so.1", error="libcuda.so.1: cannot open shared object file")
STUB = Driver(Library("libcuda.so.1", "/cuda/stubs/libcuda.so"), error=Status("cuInit", 34, ""))


def quadro(version="2.18.1", **changes):
    """A healthy node, whose driver shows CUDA 12.1 and whose toolkit is 12.3; then `changes`."""
    facts = Facts(
        Request(python="/env/bin/python"),
        Host("gpu7.cluster", kernel_driver="530.30.02", nvidia_cards=1, container="apptainer"),
        Build(
            "3.11", "/env/lib/tensorflow", version, True, "12.5.1", "9.3.0", [60, 70, 80, 89, 90]
        ),
        Driver(Library("libcuda.so.1"), "12.1", gpus=[Gpu(0, "Quadro RTX 6000", 75, 24000, 23800)]),
        Nvml(Library("libnvidia-ml.so.1"), "530.30.02"),
        [Library("libcudnn.so.9", "/env/lib/nvidia/cudnn/lib/libcudnn.so.9", version="9.3.0")],
        Toolkit(None, "/cuda/libdevice", "/cuda/bin/ptxas", "12.3.107", None, [60, 70, 75, 90]),
        Surroundings(cores=64, thread_limit=4096, shm_free_mib=64),
    )
    facts.build.ptx = [90]
    parts = {
        **vars(facts),
        "facts": facts,
        "gpu": facts.driver.gpus[0],
        "cudnn": facts.libraries[0],
    }
    for name, value in changes.items():
        part, _, attribute = name.partition("__")
        assert hasattr(parts[part], attribute)
        setattr(parts[part], attribute, value)
    return facts


def run_with(error):
    return Run(["GPU:0"], [Computation("GPU:0", "convolution", None if error else 0, error)])


@pytest.mark.parametrize("version", ["2.18.1", "2.22.0"])
def test_no_false_alarm(version):
    assert diagnose(quadro(version)) == []


@pytest.mark.parametrize(
    ("expected", "changes"),
    [
        ("error cpu-no-avx", {"host__has_avx": False}),
        ("error tensorflow-missing", {"build__path": None}),
        ("error driver-not-loaded", {"facts__driver": Driver(ABSENT), "host__kernel_driver": None}),
        ("error nv-flag-missing", {"facts__driver": STUB}),
        ("error stub-libcuda", {"facts__driver": STUB, "host__bound_libraries": ["libcuda.so.1"]}),
        (
            "error no-gpu-on-node",
            {"facts__driver": STUB, "host__kernel_driver": None, "host__nvidia_cards": 0},
        ),
        (
            "error nv-glibc-mismatch",
            {
                "facts__driver": Driver(Library("libcuda.so.1", error="`GLIBC_2.38' not found")),
                "host__bound_libraries": ["libcuda.so.1"],
            },
        ),
        (
            "error driver-too-old",
            {"build__cuda": "10.1", "driver__cuda": "10.0", "facts__toolkit": None},
        ),
        ("error gpu-arch-not-built", {"build__capabilities": [60, 80], "build__ptx": [80]}),
        ("error gpu-too-old", {"gpu__capability": 70, "cudnn__version": "9.29.0"}),
        (
            "error mig-one-instance",
            {"host__environment": {"CUDA_VISIBLE_DEVICES": "MIG-a,MIG-b"}, "request__gpus": 2},
        ),
        (
            "error cudnn-no-free-memory",
            {"facts__run": run_with("no handle"), "facts__run_with_memory_growth": run_with(None)},
        ),
        ("error libdevice-not-found", {"facts__run": run_with("libdevice not found at ./")}),
        ("error unknown", {"facts__run": run_with("Could not create cudnn handle")}),
        ("error unknown", {"facts__run": Run([])}),
        ("error cpu-no-avx", {"facts__failures": [Failure("importing", "was killed by SIGILL")]}),
        ("warning gpu-memory-taken", {"gpu__free_mib": 300}),
        ("error ptxas-buggy", {"gpu__capability": 90}),
        ("warning ptxas-too-old", {"toolkit__ptxas_version": "13.0.88"}),
        ("warning protobuf-mismatch", {"build__packages": [Package("protobuf", "", "7.1", "<6")]}),
        ("warning thread-limit", {"surroundings__thread_limit": 128}),
        ("warning shm-too-small", {"driver__gpus": [Gpu(0), Gpu(1)]}),
        ("warning disk-quota", {"surroundings__folder_error": "EDQUOT"}),
        ("warning hdf5-file-locking", {"surroundings__lock_error": "ENOSYS"}),
        ("warning nv-glibc-mismatch", {"surroundings__graphics_errors": ["GLIBC_2.38"]}),
    ],
)
def test_one_fault_gives_one_finding(expected, changes):
    assert [f"{f.severity} {f.cause}" for f in diagnose(quadro(**changes))] == [expected]


def test_a_gpu_that_is_too_new_explains_a_vague_error():
    facts = quadro(gpu__capability=120, facts__run=run_with("CUDA_ERROR_INVALID_PTX"))
    assert (diagnose(facts)[0].severity, diagnose(facts)[0].cause) == ("error", "gpu-too-new")


@pytest.mark.parametrize(("capability", "versions"), [(70, ">=9.3,<9.11"), (75, ">=9.3,<10")])
def test_an_absent_cudnn_is_installed_in_a_version_that_fits(capability, versions):
    cudnn = Library(
        "libcudnn.so.9", error="no", missing="libcudnn.so.9", nearby=["/a/libcudnn.so.8"]
    )
    (finding,) = diagnose(quadro(gpu__capability=capability, facts__libraries=[cudnn]))
    assert "/a/libcudnn.so.8 is the wrong version" in finding.evidence[0]
    assert finding.fix.startswith(
        f"/env/bin/python -m pip install 'nvidia-cudnn-cu12{versions}' && "
        "export LD_LIBRARY_PATH=/env/lib/nvidia/cudnn/lib$"
    )


RELEASE = st.lists(st.integers(0, 3).map(str), min_size=2, max_size=3).map(".".join)
CLAUSE = st.one_of(
    st.builds(str.__add__, st.sampled_from(["<", "<=", "==", "!=", ">=", ">", "~="]), RELEASE),
    st.builds("{}{}.*".format, st.sampled_from(["==", "!="]), RELEASE),
)


@given(clauses=st.lists(CLAUSE, max_size=2).map(",".join), version=RELEASE)
def test_requirements_are_read_as_pip_reads_them(clauses, version):
    assert allows(clauses, version) == (version in SpecifierSet(clauses))


def in_job(changes=None, **variables):
    environment = {"SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "4", **variables}
    return diagnose(quadro(host__cpus=64, host__environment=environment, **changes or {}))


@pytest.mark.parametrize("driver", [Driver(ABSENT), STUB])
@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({}, "no-gpu-requested"),
        ({"SLURM_CPUS_ON_NODE": "64", "CUDA_VISIBLE_DEVICES": ""}, "no-gpu-requested"),
        ({"SLURM_CPUS_ON_NODE": "64"}, "nv-flag-missing"),
        ({"SLURM_JOB_GPUS": "0"}, "nv-flag-missing"),
    ],
)
def test_nv_is_not_the_fix_for_a_job_with_no_gpu(driver, variables, cause):
    assert [f.cause for f in in_job({"facts__driver": driver}, **variables)] == [cause]


@pytest.mark.parametrize(
    ("variables", "warned"),
    [
        ({}, True),
        ({"CUDA_VISIBLE_DEVICES": "0"}, True),
        ({"SLURM_JOB_GPUS": "0"}, False),
        ({"SLURM_STEP_GPUS": "0"}, False),
        ({"SLURM_SHARDS_ON_NODE": "1"}, False),
        ({"SLURM_CPUS_ON_NODE": "64"}, False),
    ],
)
def test_a_gpu_that_may_be_anothers_is_warned_of(variables, warned):
    found = [(f.severity, f.cause) for f in in_job(**variables)]
    assert found == [("warning", "gpu-not-granted")] * warned


NO_DRIVER = {"facts__driver": Driver(ABSENT), "host__kernel_driver": None, "host__nvidia_cards": 0}
NO_DEVICE = {"driver__error": Status("cuInit", 100, "CUDA_ERROR_NO_DEVICE"), "driver__gpus": []}
SALLOC = {"SLURM_JOB_ID": "7", "SLURM_SUBMIT_HOST": "gpu7"}
SSH = {"SLURM_JOB_ID": "7"}  # all that pam_slurm_adopt sets


@pytest.mark.parametrize(
    ("variables", "changes", "expected"),
    [
        (SALLOC, NO_DRIVER, ["error not-on-allocated-node"]),
        (SALLOC, NO_DEVICE, ["error not-on-allocated-node"]),
        (SALLOC, {"request__gpus": 2}, ["error not-on-allocated-node"]),
        (SALLOC, {}, ["warning not-on-allocated-node"]),
        ({**SALLOC, "SLURMD_NODENAME": "gpu7"}, NO_DEVICE, ["error no-gpu-requested"]),
        ({**SALLOC, "SLURM_SUBMIT_HOST": "login1"}, {}, []),
        (SSH, {}, []),
        (SSH, {"facts__driver": Driver(ABSENT)}, ["error nv-flag-missing"]),
        ({}, {"facts__driver": Driver(ABSENT)}, ["error nv-flag-missing"]),
    ],
)
def test_only_sallocs_own_shell_is_told_to_use_srun(variables, changes, expected):
    findings = diagnose(quadro(host__cpus=64, host__environment=variables, **changes))
    assert [f"{f.severity} {f.cause}" for f in findings] == expected
    assert all(("srun" in f.fix) == (f.cause == "not-on-allocated-node") for f in findings)


@pytest.mark.parametrize("fault", [NO_DRIVER, NO_DEVICE])
@pytest.mark.parametrize(
    ("variables", "scheduler", "option"),
    [
        ({"PBS_JOBID": "7.pbs"}, "PBS", "ngpus=1"),
        ({"LSB_JOBID": "7"}, "LSF", "-gpu num=1"),
        ({"JOB_ID": "7", "SGE_O_WORKDIR": "/w"}, "Grid Engine", "-l gpu=1"),
        ({"PBS_JOBID": "7", "SLURM_JOB_ID": "7"}, "Slurm", "--gpus=1"),
    ],
)
def test_a_fix_is_in_the_terms_of_the_jobs_scheduler(fault, variables, scheduler, option):
    (finding,) = diagnose(quadro(host__environment=variables, **fault))
    assert finding.cause == "no-gpu-requested"
    assert finding.summary.startswith(scheduler)
    assert option in finding.fix
    assert diagnose(quadro(host__environment=variables)) == []


def test_another_programs_job_id_is_not_grid_engines():
    assert Host(environment={"JOB_ID": "7"}).allocation is None
