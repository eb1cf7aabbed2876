"""A stand-in for Slurm's commands, which runs each job as a process on this machine."""

import contextlib
import os
import signal

# Each keeps its records in $SLURM: the file of every submission, and each job's state and pid.
COMMANDS = {
    "sbatch": r"""
        echo "$1" >> "$SLURM/submissions"
        if [ -e "$SLURM/refusal" ]; then cat "$SLURM/refusal" >&2; exit 1; fi
        number=$(wc -l < "$SLURM/submissions" | tr -d ' ')
        last=$(sed -n 's/^#SBATCH --array=0-\([0-9]*\).*/\1/p' "$1")
        for task in $(seq 0 "${last:-0}"); do (
            export SLURM_JOB_ID=$number JOB=$number
            if [ "$last" ]; then
                export SLURM_ARRAY_JOB_ID=$number SLURM_ARRAY_TASK_ID=$task JOB=${number}_$task
            fi
            while true; do
                echo RUNNING > "$SLURM/$JOB.state"
                bash "$1" && state=COMPLETED || state=FAILED
                rm "$SLURM/$JOB.pid"
                rm "$SLURM/$JOB.requeue" || break
            done
            echo $state > "$SLURM/$JOB.state"
        ) < /dev/null >> "$SLURM/log" 2>&1 & done
        echo "Submitted batch job $number"
    """,
    "srun": r"""
        while [[ $1 == -* ]]; do [[ $1 == --output || $1 == --error ]] && shift; shift; done
        echo $$ > "$SLURM/$JOB.pid"
        exec "$@"
    """,
    "sacct": r"""
        echo "JobID|State|NodeList"
        for file in "$SLURM"/*.state; do
            if [ -s "$file" ]; then echo "$(basename "$file" .state)|$(cat "$file")|here"; fi
        done
    """,
    "scontrol": 'echo "$@" >> "$SLURM/controls"; touch "$SLURM/$2.requeue"',
    "scancel": 'echo "$1" >> "$SLURM/cancelled"; kill -KILL "$(cat "$SLURM/$1.pid")"',
}


class Slurm:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        for name, script in COMMANDS.items():
            (folder / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
            (folder / name).chmod(0o755)
        self.environment = {"SLURM": str(folder), "PATH": f"{folder}:{os.environ['PATH']}"}

    def lines(self, record):
        path = self.folder / record
        return path.read_text().splitlines() if path.exists() else []

    def signal(self, job, number):
        os.kill(int(self.lines(f"{job}.pid")[0]), number)

    def end_all(self):
        for path in self.folder.glob("*.pid"):
            with contextlib.suppress(ProcessLookupError, IndexError, FileNotFoundError):
                self.signal(path.stem, signal.SIGKILL)
