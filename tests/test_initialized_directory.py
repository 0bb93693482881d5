"""`jetgauge run` in a directory that `jetgauge init` has set up."""

import subprocess
import sys

from jetgauge.cli import main


def test_run_reads_edited_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["init"]) == 0
    (tmp_path / "config/config.yaml").write_text("name: edited\nsamples: {a: {bundled: herwig}}\n")
    program = "import sys; from jetgauge.cli import main; main(sys.argv[1:])"
    command = [sys.executable, "-c", program, "run", "jets", "--dry-run", "--cores", "1"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "results/edited/jets/a.h5" in output and "results/demo" not in output
