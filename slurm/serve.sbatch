#!/usr/bin/env bash
# Finds which arm serves your traffic within your limits. Flags before the script are sbatch's, those after it `rankbench serve`'s:
#   sbatch --gpus-per-node=4 slurm/serve.sbatch --model llama-3.1-8b --tpot 20ms --ttft 500ms
# RANKBENCH names the binary, and RANKBENCH_RESULTS the folder in which the run's own is made.
# RANKBENCH_SRUN_FLAGS has further flags for srun, and RANKBENCH_WRAPPER a command to run it in, as for a container.
#SBATCH --job-name=rankbench-serve
#SBATCH --nodes=1
#SBATCH --gpus-per-node=2
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=01:00:00
#SBATCH --output=%x-%j.out
#SBATCH --no-requeue
set -u

out=${RANKBENCH_RESULTS:-.}/${SLURM_JOB_NAME//\//-}-$SLURM_JOB_ID
[[ ! -e $out ]] || { echo "rankbench: $out exists already; move it, or set RANKBENCH_RESULTS" >&2 && exit 2; }
# A task for each GPU, unless sbatch was given a number of tasks.
[[ -v SLURM_NTASKS ]] || export SLURM_NTASKS_PER_NODE=${SLURM_NTASKS_PER_NODE:-${SLURM_GPUS_PER_NODE##*:}}

read -ra launch <<<"${RANKBENCH_SRUN_FLAGS:-} ${RANKBENCH_WRAPPER:-}"
# In a container it is on the PATH.
((${#launch[@]} == 0)) || : "${RANKBENCH:=rankbench}"

trap : TERM INT # on a cancel, wait while the ranks save the run
srun --mpi=pmix --kill-on-bad-exit=1 --cpu-bind=none "${launch[@]}" "${RANKBENCH:-$(command -v rankbench || echo build/rankbench)}" \
  serve --out "$out" "$@"
status=$?

# Bad usage, --help and --dry-run start no run.
if [[ ! -e $out ]]; then
  ((status != 2)) || exit 2
  for word; do [[ $status != 0 || ! $word =~ ^(-h|--help|--dry-run)$ ]] || exit 0; done
fi

# srun's own code says little: it can be 0 after a cancel.
outcome=$(sed -nE 's/^"run": \{"status":"[a-z]+","outcome":"([a-z]+)".*/\1/p' "$out/run.json" 2>/dev/null)
echo "rankbench: ${outcome:-incomplete}; see $out"
case $outcome in pass) exit 0 ;; fail) exit 1 ;; *) exit 3 ;; esac
