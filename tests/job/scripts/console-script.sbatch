#!/bin/bash
#SBATCH --gres=gpu:1
module load anaconda3
conda activate leaves
f2py -v
