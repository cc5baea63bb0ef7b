"""What `convert` makes of a job script."""

import codecs
import json
import re
import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import TFCONTAINER, answer, refusal, run, tfcontainer
from tfcontainer.launch import local
from tfcontainer.launch.convert import Contents, Target, convert
from tfcontainer.packages.lock import Lock
from tfcontainer.runtime import labels

CONTENTS = Contents(
    "2.22.0",
    {"tensorflow": "2.22.0", "keras": "3.16.0", "numpy": "2.5.5"},
    programs=frozenset({"f2py", "tensorboard", "jupyter"}),
    tools=frozenset({"ffmpeg"}),
)
TARGET = Target(("tfcontainer",), "/i/tf.sif", contents=CONTENTS)
HEADER = "#!/bin/bash\n#SBATCH --gres=gpu:1\n"
LAST = "python last.py\n"


def converted(script, target=TARGET):
    """The script without its notes, with RUN for the words that enter the image; and the notes."""
    result = convert(script, target)
    run("bash", "-n", input=result.script)
    assert convert(result.script, target).script == result.script
    for note in result.notes:
        assert f"# tfcontainer: {note}\n" in result.script
    lines = [line for line in result.script.splitlines(True) if "# tfcontainer: " not in line]
    text = "".join(lines).replace("tfcontainer run", "RUN").replace(" /i/tf.sif --", "")
    return text, result.notes


def body(lines):
    """What becomes of some lines of a GPU job, and the notes on them."""
    text, notes = converted(f"{HEADER}{lines}\n{LAST}")
    assert text.startswith(HEADER)
    return text[len(HEADER) : text.rindex("\nRUN")], notes[:-1]


@pytest.mark.parametrize(
    "lines",
    [
        "@python train.py --lr 0.1",
        "srun @python3 -u train.py",
        "srun -n 1 --gres=gpu:1 -u --cpu-bind none @python a.py",
        "srun -J python @python a.py",
        'OPTIONS="-n 1"\nsrun $OPTIONS @python a.py',
        'SRUN="srun -n 1"\n$SRUN @python a.py',
        "time @python a.py",
        "/usr/bin/time -v -o t.txt @python a.py",
        "A=1 B='x y' @python a.py",
        "env -u X A=1 nice -n 5 timeout 3h stdbuf -oL @python a.py",
        "nohup @python a.py > out 2>&1 &",
        "exec @python -m package.train",
        "srun \\\n  --ntasks=1 \\\n  @python a.py \\\n  --epochs 3",
        "@python a.py \\\n  --epochs 3 \\\n\n@python b.py",
        "@python a.py \\\n  # --old 1\n@python b.py",
        'for s in 1 2; do\n  @python a.py --seed "$s" &\ndone\nwait',
        "for s in 1 2; do @python a.py $s; done",
        'while read -r a; do\n  @python a.py "$a"\ndone < list',
        "if @python a.py; then echo good; else @python b.py; fi",
        "case $1 in\n  a) @python a.py ;;\n  *)\n    @python b.py ;;\nesac",
        "cat x | @python a.py 2>&1 | tee log",
        "cd a &&\n  @python a.py ||\n  @python b.py",
        "> log @python a.py",
        "ls | srun 2> log @python a.py",
        "time {\n  @python a.py\n}",
        "time for s in 1 2; do @python a.py; done",
        "command @python a.py",
        "timeout $LIMIT srun $SRUN_ARGS @python a.py",
        "PY=${PY:-python3}\n@$PY a.py\n@${OTHER:-python} b.py",
        'train() {\n  @python a.py "$@"\n}\ntrain 1',
        "( cd a; @python a.py )",
        'PORT=$(@python -c "print(1)")',
        'echo "one\ntwo $(@python -V)"',
        "@python - <<EOF\nimport os  # module load cuda\nEOF",
        "seq 4 | xargs -P 2 -I{} @python a.py {}",
        "srun bash -c 'cd a && @python a.py $SLURM_PROCID'",
        'CMD="python a.py"\nCMD="$CMD --fast"\nsrun @$CMD\neval "@$CMD"',
        "FILE=$A/$B/train.py\n@python $FILE $(($A%$B))",
        "echo größe\n@python größe.py",
    ],
)
def test_python_is_run_in_the_image(lines):
    text, notes = body(lines.replace("@p", "p").replace("@$", "$"))
    assert text == lines.replace("@p", "RUN p").replace("@$", "RUN $")
    assert {str(note) for note in notes} == {"Runs in the image."}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("python3.6 a.py", "RUN python a.py"),
        ("~/envs/tf/bin/python a.py", "RUN python a.py"),
        ('"$ENV/bin/python3" a.py', "RUN python a.py"),
        ("PY=/envs/tf/bin/python\n$PY a.py", "PY=/envs/tf/bin/python\nRUN python a.py"),
        ("ls\n\\python a.py", "ls\nRUN \\python a.py"),
        ("./train.py 1", "RUN python ./train.py 1"),
        ("srun conda run -n tf --no-capture-output python a.py", "srun RUN python a.py"),
        ("uv run python a.py", "RUN python a.py"),
        ("module load gcc/12 cuda/11 cuDNN/8 openmpi", "module load gcc/12 openmpi"),
        ("ml OpenMPI/4.1-CUDA-11 TensorFlow/2.22-foss", "ml OpenMPI/4.1-CUDA-11"),
        ("conda activate tf || exit 1", "true || exit 1"),
        ("cd a; source activate tf; ls", "cd a; true; ls"),
        ("if [ -d v ]; then\n  . v/bin/activate\nfi", "if [ -d v ]; then\n  true\nfi"),
        ("if\n  conda activate a\nthen ls; fi", "if\n  true\nthen ls; fi"),
        ("f() {\n  ml CUDA\n  ls\n}", "f() {\n  # ml CUDA\n  ls\n}"),
        ("module load \\\n  cuda", "# module load \\\n#   cuda"),
        ("bash -c 'conda activate a; python a.py'", "bash -c 'true; RUN python a.py'"),
        ("srun --gres=gpu:0 python a.py", "srun --gres=gpu:0 RUN --gpus auto python a.py"),
        ("micromamba -n tf run python a.py", "RUN python a.py"),
        ("uv --offline run python a.py", "RUN python a.py"),
        ("pyenv exec python a.py", "RUN python a.py"),
        ("f2py -v", "RUN f2py -v"),
        ("srun env/bin/tensorboard --logdir a", "srun RUN tensorboard --logdir a"),
    ],
)
def test_what_is_rewritten(before, after):
    text, notes = body(before)
    assert text == after
    assert notes
    assert not any(note.needs_checking for note in notes)


@pytest.mark.parametrize(
    "line",
    [
        "module load anaconda3/2023.3 cudatoolkit/11.8",
        "module add libs/cuda  # for the GPU",
        "module -q load py-tensorflow/2.22 > /dev/null 2>&1",
        "ml TensorFlow/2.22.0-foss-2023a-CUDA-12.1.1",
        'module load "languages/anaconda3/2019.07-tflow-2.22"',
        "spack load py-keras",
        "conda activate tf",
        "source activate tf",
        "source $(conda info --base)/etc/profile.d/conda.sh && conda activate tf",
        'eval "$(micromamba shell hook -s bash)"',
        ". ~/venv/bin/activate",
        "deactivate",
        "python -m venv $TMPDIR/env",
        "which python",
        "export LD_LIBRARY_PATH=$CONDA_PREFIX/lib:$LD_LIBRARY_PATH",
        "export XLA_FLAGS=--xla_gpu_cuda_data_dir=/apps/cuda",
        "export CUDA_HOME=/usr/local/cuda",
        "export PATH=/usr/local/cuda-11.8/bin${PATH:+:${PATH}}",
        "module load python3/intel/3.6.3 cudnn/v7 numpy",
        "conda env list",
    ],
)
def test_the_old_environment_is_commented_out(line):
    text, (note,) = body(line)
    assert (text, note.line, note.needs_checking) == (f"# {line}", 3, False)


@pytest.mark.parametrize(
    "line", ["pip install -r r.txt", "python -m pip install --user x", "conda env create -f e.yml"]
)
def test_an_installation_is_sent_to_the_build(line):
    text, (note,) = body(line)
    assert (text, note.needs_checking) == (f"# {line}", True)
    assert "tfcontainer build" in note.text


@pytest.mark.parametrize(
    "line",
    [
        "module purge",
        "module load apptainer",
        "source ~/.bashrc",
        "echo python train.py; cp train.py $TMPDIR",
        "# python old.py",
        "export DATA=/data/secondary",
        "export XLA_FLAGS=--xla_dump_to=x",
        "srun hostname",
        "printf '%s\\n' 'conda activate tf'",
    ],
)
def test_other_lines_are_kept_without_a_word(line):
    assert body(line) == (line, [])


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("./run_all.sh", "./run_all.sh runs on the host"),
        ("srun -u ./a.out", "./a.out runs on the host"),
        ("bash inner.sh", "inner.sh was not read"),
        ("source setup.sh", "setup.sh was not read"),
        ("$PROGRAM a.py", "$PROGRAM runs on the host"),
        ("srun singularity exec --pwd /a old.sif python a.py", "a container of its own"),
        ("singularity run old.sif python a.py", "a container of its own"),
        ("singularity exec old.sif ./run.sh", "a container of its own"),
        ("singularity exec -B lib:/opt old.sif python a.py", "a container of its own"),
        ("B=/a,/b\nsingularity exec -B $B old.sif python a.py", "a container of its own"),
        ("OPTS=--container-image=x\nsrun $OPTS python a.py", "starts a container"),
        ("poetry -C proj run python a.py", "poetry works on the host"),
        ("uv run --directory proj python a.py", "uv works on the host"),
        ("uv run --env-file .env python a.py", "uv works on the host"),
        ("conda run --cwd proj -n tf python a.py", "conda works on the host"),
        ("conda env export > environment.yml", "conda works on the host"),
        ("conda list > packages.txt", "conda works on the host"),
        ("cd $(conda info --base)/data", "conda works on the host"),
        ("ls $(poetry env info -p)/*", "poetry works on the host"),
        ("nvcc --version | tee log", "nvcc runs on the host"),
        ("source ./activate.sh", "was not read"),
        ("./accelerate a", "./accelerate runs on the host"),
        ("./install.sh python 3.9", "./install.sh runs on the host"),
        ('PY=/e/bin/python\nPY="$PY -O"\n$PY a.py', "$PY runs on the host"),
        ("trainer --fast", "add its package to the file that lists yours"),
        ("module load secondary", "cannot use secondary"),
        ("module load opencv-python python/opencv/4", "cannot use opencv-python python/opencv/4"),
        ("module load digits", "cannot use digits"),
        ("export PATH=$HOME/secondary/bin:$PATH", "full paths"),
        ("export PATH=$HOME/bin:/usr/local/cuda/bin:$PATH", "full paths"),
        ("export LD_LIBRARY_PATH=~/my_cuda_ops/build:$LD_LIBRARY_PATH", "--env LD_LIBRARY_PATH"),
        ("export PYTHONPATH=$HOME/my-keras", "--env PYTHONPATH"),
        ("echo $CUDA_HOME", "$CUDA_HOME may no longer be set"),
        ("ls ${EBROOTPYTHON}/lib", "$EBROOTPYTHON may no longer be set"),
        ("srun --container-image=x python a.py", "starts a container"),
        ("nsys profile python a.py", "nsys runs on the host"),
        ("sbatch --wrap 'python a.py'", "sbatch runs on the host"),
        ("python2 a.py", "no Python 2"),
        ("module load ffmpeg", "cannot use ffmpeg"),
        ("module restore mine", "saved collection"),
        ("cat > job <<EOF\npython a.py\nEOF", "here-document"),
        ("ls $CONDA_PREFIX", "$CONDA_PREFIX may no longer be set"),
        ("export PYTHONPATH=/apps/lib/site-packages", "leads into the old environment"),
        ("#\nls\n#SBATCH --time=5", "ignores directives after the first command"),
        ("tfcontainer run other.sif -- python a.py", "runs in other.sif already"),
    ],
)
def test_what_is_not_understood_is_left_and_pointed_out(lines, words):
    text, (note,) = body(lines)
    assert text == lines.replace("tfcontainer run", "RUN")
    assert note.needs_checking
    assert words in note.text


def to_check(lines):
    return [(note.line - 2, note.text) for note in body(lines)[1] if note.needs_checking]


@pytest.mark.parametrize(
    ("line", "stack"),
    [
        ("module load TensorFlow/1.15.2-fosscuda-2019b-Python-3.7.4", "1.15"),
        ("module load tensorflow/python3.6/1.5.0", "1.15"),
        ("ml gcc tensorflow-gpu/py3/2.1.0", "2.1"),
        ("ml tensorflow/gpu-2.2.0-py37", "2.2"),
        ("V=2.4\nml tensorflow/$V", "2.4"),
        ("conda activate tf2.10", "2.10"),
        ("source ~/envs/tf1/bin/activate", "1.15"),
        ("conda run -n tensorflow_2.3 python a.py", "2.3"),
        ("/envs/tf-2.8/bin/python a.py", "2.8"),
    ],
)
def test_another_tensorflow_is_sent_to_its_stack(line, stack):
    ((_, text),) = to_check(line)
    assert text.endswith(f"--stack {stack} --output /i/tf-{stack}.sif")


@pytest.mark.parametrize(
    "line", ["pip install x", "ml matplotlib", "mytool a", "ml tensorflow/1.15"]
)
def test_no_advice_would_drop_the_images_other_packages(line):
    ((_, text),) = to_check(line)
    assert "your own tfcontainer build" in text
    assert "--requirements" not in text


def test_one_build_closes_every_gap():
    notes = to_check("ml TensorFlow/1.15.2\nml matplotlib/3.1.1 Keras/2.3.1\njupyter notebook")
    fix = (
        "Add matplotlib, keras==2.3.1, notebook to the file that lists your packages. "
        "Convert again with a new image, from your own tfcontainer build plus: "
        "--stack 1.15 --output /i/tf-1.15.sif"
    )
    assert notes == [
        (1, f"this was TensorFlow 1.15, and the image has 2.22.0. {fix}"),
        (2, f"the image has no matplotlib. {fix}"),
        (2, f"this was keras 2.3.1, and the image has 3.16.0. {fix}"),
        (3, f"the image has no jupyter-notebook. {fix}"),
    ]


@pytest.mark.parametrize(
    "lines",
    [
        "export PATH=/miniconda3/envs/maps/bin:$PATH\nexport PROJ_LIB=/miniconda3/envs/maps/share",
        "source ~/maps/bin/activate\nexport PROJ_LIB=$HOME/maps/share/proj",
        "E=/a/maps; conda activate $E\nPROJ_LIB=$E/share; export PROJ_LIB",
        ". /a/maps/bin/activate\nPROJ_LIB=/a/maps/share python a.py",
        ". /a/maps/bin/activate\nenv PROJ_LIB=/a/maps/share python a.py",
    ],
)
def test_a_variable_that_leads_into_the_old_environment(lines):
    ((line, text),) = to_check(lines)
    assert line == 2
    assert "PROJ_LIB leads into the old environment" in text


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("srun /site/pin.sh python a.py", "srun /site/pin.sh RUN python a.py", "run its arguments"),
        ("bash pin.sh 2 python -m a", "bash pin.sh 2 RUN python -m a", "run its arguments"),
        (
            'apptainer exec --nv -B /a:/data,$B --bind="/c,/d:/e:ro" old.sif python a.py',
            'RUN --bind /a:/data --bind $B --bind "/c" --bind "/d:/e:ro" python a.py',
            "replaces old.sif",
        ),
        ("CUDNN_PATH=$(python find.py)", "# CUDNN_PATH=$(python find.py)", "Commented out"),
        ("ffmpeg -i a", "RUN ffmpeg -i a", "the image's ffmpeg"),
        ("papermill a b", "RUN papermill a b", "Add papermill to the file that lists"),
        ("pipenv run python a.py", "RUN python a.py", ".env"),
        ("conda activate a\nconda activate b", "# conda activate a\n# conda activate b", "a and b"),
        ("ml python/intel/2.7.12", "# ml python/intel/2.7.12", "Python 2"),
    ],
)
def test_what_is_rewritten_and_pointed_out(before, after, words):
    ((_, text),) = to_check(before)
    assert body(before)[0] == after
    assert words in text


def test_exported_paths_are_not_repeated_for_each_command():
    script = "".join(f"export DATA{n}=/data/{n}\npython a.py\n" for n in range(1000))
    assert len(convert(script, TARGET).script) < 5 * len(script)


def test_a_long_chain_is_commented_out():
    chain = " && ".join(["conda activate a"] * 290)
    assert body(chain)[0] == f"# {chain}"


def test_mpi_is_moved_and_pointed_out():
    text, notes = body("mpirun -np 4 -mca pml ob1 -x A -bind-to none python a.py")
    assert text.endswith("-bind-to none RUN python a.py")
    assert [note.needs_checking for note in notes if "MPI" in note.text] == [True]


def test_a_directive_that_was_ignored_stays_so():
    text, _ = converted(f"#!/bin/sh\nmodule load cuda\n#SBATCH --gpus=8\n{LAST}")
    assert text == f"#!/bin/sh\ntrue\n#SBATCH --gpus=8\nRUN --gpus auto {LAST}"


def test_with_no_python_to_move_the_environment_stays():
    script = f"{HEADER}module load gcc cuda\nconda activate tf\n./run_all.sh\n"
    assert converted(script)[0] == script


@pytest.mark.parametrize(
    ("lines", "must_have_gpu"),
    [
        ("#SBATCH --gres=gpu:a100:1", True),
        ("#SBATCH -N1 -G 2", True),
        ("#SBATCH --gpus-per-node=1", True),
        ("#PBS -l select=1:ncpus=4:ngpus=1", True),
        ('#BSUB -gpu "num=1"', True),
        ("#$ -l gpu=1", True),
        ("#SBATCH --partition=gpu", False),
        ("##SBATCH --gres=gpu:1", False),
        ("#SBATCH --gres=gpu:0", False),
        ("#SBATCH --time=5  # and --gpus=1 later", False),
        ("#PBS -q gpu", False),
        ("#SBATCH --gpus=1\nexport CUDA_VISIBLE_DEVICES=-1", False),
    ],
)
def test_only_a_job_that_asks_for_a_gpu_must_have_one(lines, must_have_gpu):
    text, _ = converted(f"#!/bin/bash\n{lines}\n{LAST}")
    assert text.endswith(f"RUN {LAST}" if must_have_gpu else f"RUN --gpus auto {LAST}")


WRAPPERS = [
    *["%s", "%s | cat", "if true; then\n%s\nfi", "for i in 1; do %s; done", "true &&\n%s"],
    *["{\n  %s\n}", "( %s )", "case a in\na) %s ;;\nesac", "f() { %s; }; f"],
]
SIMPLE = [
    "ml CUDA",
    "conda activate a",
    "echo a",
    "python a 'b c'",
    "A=1 python \\\n  d",
    ". v/activate",
]


@given(st.lists(st.tuples(st.sampled_from(WRAPPERS), st.sampled_from(SIMPLE)), max_size=5))
def test_the_new_script_does_what_the_old_one_did(parts):
    script = "".join(f"{wrapper % simple}\n" for wrapper, simple in parts) + LAST
    program = 'python() { echo "$A" "$#" "$@"; }\n'
    old_host = "ml() { :; }; conda() { :; }; .() { :; }\n" + program
    new_host = "tfcontainer() { shift 6; " + 'echo "$A" "$#" "$@"; }\n'
    new = convert(script, TARGET).script
    before, after = run("bash", input=old_host + script), run("bash", input=new_host + new)
    assert (after.stdout, after.stderr) == (before.stdout, "")
    assert convert(new, TARGET).script == new


@pytest.mark.parametrize("name", ["my tf.sif", "it's $HOME;.sif", "größe`id`.sif"])
def test_the_images_name_stays_text(name):
    show = (sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))")
    script = convert(f"{HEADER}python a.py\n", Target(show, f"/i/{name}")).script
    printed = json.loads(run("bash", input=script).stdout)
    assert printed == ["run", f"/i/{name}", "--", "python", "a.py"]


SCRIPT = f"{HEADER}module load cuda\npython a.py \\\n  --größe 3\n"


@pytest.mark.parametrize(
    "saved",
    [
        SCRIPT.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + SCRIPT.encode(),
        SCRIPT.encode("utf-16"),
    ],
    ids=["CRLF", "BOM", "UTF-16"],
)
def test_a_file_from_windows_gives_the_same(work, capsys, saved):
    (work / "clean").write_text(SCRIPT)
    (work / "saved").write_bytes(saved)
    assert answer(capsys, "convert", "gpu", "saved") == answer(capsys, "convert", "gpu", "clean")


def test_bytes_that_are_not_edited_stay(work):
    start = b"#!/bin/bash\n# gr\xf6\xdfe\ntr -d '\r' < a > b\n"
    end = "python a.py 'Screenshot 9.41\u202fAM\u00a0\u200b.png' ".encode() + b"caf\xe9 a\rb\n"
    (work / "job").write_bytes(start + end)
    printed = subprocess.check_output([*TFCONTAINER, "convert", "gpu", "job"])
    assert printed.startswith(start)
    assert printed.endswith(b" -- " + end)


def test_the_image_is_asked_what_it_has(work, capsys, cpu_image):
    (work / "job").write_text("ml numpy\nml matplotlib\nf2py -v\njupyter-notebook\nsha256sum a\n")
    script = answer(capsys, "convert", cpu_image, "job")
    assert re.findall(r" -- (\S+)", script) == ["f2py", "jupyter-notebook"]
    assert re.findall(r"the image has no (\S+)\.", script) == ["matplotlib", "jupyter-notebook"]


def test_a_folder_image_is_asked_too(work, capsys):
    files = {
        labels.PACKAGES: Lock("").text(),
        "opt/tf/bin/trainer": "#!/opt/tf/bin/python\n",
        "opt/tf/bin/sha256sum": "\x7fELF\0",
    }
    for name, text in files.items():
        (work / "gpu" / name).parent.mkdir(parents=True, exist_ok=True)
        (work / "gpu" / name).write_text(text)
    (work / "job").write_text("trainer a\nsha256sum a\n")
    assert re.findall(r" -- (\S+)", answer(capsys, "convert", "gpu", "job")) == ["trainer"]


@pytest.fixture
def runtimes_module(work, monkeypatch):
    """As after `module load apptainer`."""
    (work / "bin").mkdir()
    (work / "bin/apptainer").touch(0o755)
    monkeypatch.setenv("PATH", str(work / "bin"), prepend=":")


@pytest.mark.parametrize(
    ("start", "is_lost"),
    [
        ("#!/bin/bash", False),
        ("#!/bin/bash -l", True),
        ("#SBATCH --export=NONE", True),
        ("module --force purge", True),
        ("ml purge\nml Apptainer/1.4", False),
    ],
)
def test_a_script_that_would_lose_the_runtime(work, runtimes_module, start, is_lost):
    (work / "job").write_text(f"{start}\npython a.py\n")
    assert ("may not find" in tfcontainer("convert", "gpu", "job").stderr) == is_lost


def test_a_job_should_not_be_the_first_to_fetch_the_runtime(work):
    (work / "job").write_text(SCRIPT)
    (work / "bash").symlink_to("/bin/bash")
    result = tfcontainer("convert", "gpu", "job", env={"PATH": work, "TFCONTAINER_CACHE": "new"})
    assert "fetch one before you submit" in result.stderr


def test_the_command_prints_the_script_and_lists_the_notes(work, runtimes_module):
    (work / "job").write_text(SCRIPT + "./after.sh\n")
    result = tfcontainer("convert", "--bind=data:/data", "--site=csc", "gpu", "job")
    launcher, *words = shlex.split(result.stdout.splitlines()[5].rstrip("\\"))
    assert "tfcontainer" in run(launcher, "--version").stdout
    expected = f"run --site csc --bind {work}/data:/data {work}/gpu -- python a.py"
    assert words == expected.split()
    assert [line.split(": ")[:2] for line in result.stderr.splitlines()[:3]] == [
        ["job:3", "Commented out"],
        ["job:4", "Runs in the image."],
        ["job:6", "CHECK"],
    ]
    assert "warning" not in result.stderr


@pytest.mark.parametrize(
    ("image", "script", "warning"),
    [
        ("cpu", SCRIPT, "would hold a GPU and train on the CPU"),
        ("later.sif", SCRIPT, "there is no image later.sif yet"),
        ("gpu", "./a.out\n", "no Python command that could be moved"),
    ],
)
def test_warnings(work, image, script, warning):
    (work / "job").write_text(script)
    assert warning in tfcontainer("convert", image, "job").stderr


@pytest.mark.parametrize(
    ("arguments", "script", "message"),
    [
        ("job gpu", SCRIPT, "name the image, and then the script"),
        ("gpu absent", "", "cannot read absent"),
        ("gpu job", "", "job is empty"),
        ("gpu job", "\x7fELF\0", "job is not text"),
        pytest.param("gpu job", "ls && " * 400 + "ls", "chains more than 300", id="deep"),
        ("gpu job", "#!/bin/tcsh\npython a.py\n", "not a script for bash or sh"),
        ("gpu job", "#!/usr/bin/env python\nimport os\n", "not a script for bash or sh"),
        ("gpu job", "ls\nif true; then\npython a.py\n", "not valid bash.\n  bash: line 4"),
    ],
)
def test_refusals(work, capsys, arguments, script, message):
    (work / "job").write_text(script)
    status, printed = refusal(capsys, "convert", *arguments.split())
    assert (status, message in printed) == (1, True), printed


@pytest.mark.parametrize(
    ("variables", "has_driver", "expected"),
    [
        ("", True, True),
        ("", False, False),
        ("CUDA_VISIBLE_DEVICES=", True, False),
        ("SLURM_JOB_ID=1 SLURM_JOB_GPUS=0", False, True),  # so that the check finds the fault
        ("SLURM_JOB_ID=1 SLURM_JOB_GPUS=0 CUDA_VISIBLE_DEVICES=-1", True, False),
        ("SLURM_JOB_ID=1 SLURM_CPUS_ON_NODE=2", True, False),
        ("SLURM_JOB_ID=1 SLURM_CPUS_ON_NODE=64", True, True),  # a whole node, by partition
        ("PBS_JOBID=1 CUDA_VISIBLE_DEVICES=GPU-1", False, True),
    ],
)
def test_gpus_auto(monkeypatch, tmp_path, variables, has_driver, expected):
    for setting in variables.split():
        monkeypatch.setenv(*setting.split("="))
    monkeypatch.setattr(local, "_NVIDIA", [tmp_path if has_driver else tmp_path / "absent"])
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    assert local.has_gpu() == expected
