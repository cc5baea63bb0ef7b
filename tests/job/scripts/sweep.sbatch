#!/bin/bash
#SBATCH --gres=gpu:1
set -e
module load gcc/12 \
    cuda/12.2 anaconda3
eval "$(conda shell.bash hook)"
conda activate leaves || exit 1
which python
PYTHON=$HOME/envs/leaves/bin/python
cd "$HOME/project"
train() {
    srun --ntasks 1 timeout 3h "$PYTHON" -u train.py --fold "$1" \
        --name "fold $1" 2>&1 | tee "fold$1.log"
}
for fold in $(seq 5); do
    train "$fold" &
done
wait
(cd results && ./plot.py --all)
conda run -n leaves python report.py > report.txt
conda deactivate
