# snakemake --profile profiles/slurm --configfile config/paper.yaml; see docs/cluster.md.

default-resources:
  # Your cluster. An empty name takes its default.
  slurm_account: ""
  slurm_partition: ""  # for jobs without a GPU
  gpu_partition: ""
  use_gpus: 1  # 0 on a cluster without GPUs
  max_runtime: 1440  # minutes; no job asks for more, and a longer training resumes
  max_mem_mb: 128000
  # For the few rules that do not size themselves.
  mem_mb: 8000
  runtime: 60

executor: slurm
jobs: 200  # in the queue at once
local-cores: 2  # for tables and figures, on the machine that you submit from
retries: 4
keep-going: true
latency-wait: 60  # seconds in which a shared file system must show a new file
slurm-requeue: true
# With sacct, the plugin waits for ever on a job that someone has cancelled.
slurm-status-command: squeue
