import atexit
import time

from jetgauge.pipeline.run_events import print_failures, write_resolved_config

START_TIME = time.time()


onstart:
    write_resolved_config(settings, paths.root)


onerror:
    atexit.register(print_failures, paths.root, START_TIME)  # after Snakemake's last lines
