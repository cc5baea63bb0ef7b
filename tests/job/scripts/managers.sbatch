#!/bin/bash
#SBATCH --gres=gpu:1
python prepare.py
micromamba -n tf run python train.py
uv --offline run python train.py
poetry -C proj run python train.py
pyenv exec python train.py
uv run --directory proj python train.py
conda run --cwd proj -n tf python train.py
uv run --env-file .env python train.py
conda env export > environment.yml
cd $(conda info --base)/data
ls $(poetry env info -p)/*
export PATH=$HOME/secondary/bin:$PATH
export LD_LIBRARY_PATH=$HOME/my_cuda_ops/build:$LD_LIBRARY_PATH
