#!/bin/bash
#SBATCH --job-name=own
#SBATCH --time=5
set -e
# tfcontainer: Commented out: the image has its own Python, TensorFlow and CUDA.
# module load anaconda3
# tfcontainer: Commented out: the image has its own Python, TensorFlow and CUDA.
# conda activate thesis
export DATA=/home/user/data
# tfcontainer: Runs in the image.
/home/user/tfcontainer/.venv/bin/tfcontainer run --env DATA /home/user/project/tf.sif -- python -c 'import os, sys; print(sys.prefix, open(os.environ["DATA"] + "/file").read())'
