# snakemake --profile profiles/slurm --configfile config/paper.yaml; see docs/running.md.

default-resources:
  # Your cluster. An empty name takes its default.
  slurm_account: ""
  slurm_partition: ""  # for jobs without a GPU
  gpu_partition: ""
  use_gpus: 1  # 0 on a cluster without GPUs
  # gpu_model: a100  # asks for --gpus=a100:1
  # gres: "gpu:1"  # for a cluster that needs --gres in place of --gpus
  max_runtime: 1440  # minutes, or as "24h"; no job asks for more, and a longer training resumes
  max_mem_mb: 128000
  # For a rule of your own that states neither.
  mem_mb: 8000
  runtime: 60

# Snakemake's SLURM executor with a status check that survives outages and preemptions.
# Each of its options --slurm-NAME is --slurm-jetgauge-NAME here.
executor: slurm-jetgauge
jobs: 200  # in the queue at once
local-cores: 2  # for tables and figures, on the machine that you submit from
retries: 4
keep-going: true
latency-wait: 60  # seconds in which a shared file system must show a new file
seconds-between-status-checks: 30
slurm-jetgauge-requeue: true
slurm-jetgauge-status-timeout: 3600  # seconds without an answer from squeue before jobs fail
