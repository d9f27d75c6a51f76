#!/bin/bash
# SPDX-License-Identifier: Apache-2.0
# Tests GPU-to-GPU transfer between nodes, and leaves a report in the current folder:
#
#   module load gpuwire
#   sbatch -N 8 check.sbatch                 one GPU of each node
#   sbatch -N 8 --gres=gpu:4 check.sbatch    four of each
#
# Words after the script's name go to gpuwire check.
#SBATCH --job-name=gpuwire-check
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --gres=gpu:1
#SBATCH --time=10

# Some versions of Slurm do not hand a job's --cpus-per-task on to srun.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  gpuwire check --report "gpuwire-check-$SLURM_JOB_ID.html" "$@"
