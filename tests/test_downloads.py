"""Downloads of data sets, served on loopback from small files in the published layouts."""

import hashlib
import http.server
import re
import threading

import pytest
from raw_inputs import REPOSITORY, create_padded_jets, run_workflow, write_top_tagging

from jetgauge.config.schema import parse_config
from jetgauge.io import downloads
from jetgauge.io.columns import read_columns
from jetgauge.io.downloads import download_file
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets import datasets
from jetgauge.jets.readers import read_jets
from jetgauge.jets.splits import SPLITS, read_split
from jetgauge.settings import Splits
from jetgauge.studies.plan import Plan
from jetgauge.studies.samples import compute_observables, download_dataset_file, store_files
from jetgauge.studies.sources import Sources

CONTENT = bytes(range(256)) * 40
CHECKSUM = f"md5:{hashlib.md5(CONTENT).hexdigest()}"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if (content := self.server.files.get(self.path)) is None:
            self.send_error(404)
            return
        if self.server.failures:
            self.send_error(self.server.failures.pop())
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * self.server.accepts_ranges
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start + self.server.missing_bytes))
        self.end_headers()
        self.wfile.write(content[start:][: self.server.max_bytes])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "RETRY_DELAYS", (0, 0))
    monkeypatch.setattr(downloads, "CHUNK_BYTES", 500)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.missing_bytes = {}, [], 0
        server.failures, server.accepts_ranges, server.max_bytes = [], False, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def build_sources(sample, **config):
    return Sources(Plan(parse_config({"name": "test", "samples": {"a": sample}} | config)))


def test_download_shows_progress_and_is_not_repeated(tmp_path, server, capfd):
    server.files["/a.h5"] = CONTENT
    (tmp_path / "a.h5").write_bytes(CONTENT[:100])
    for _ in range(2):
        download_file(f"{server.url}/a.h5", CHECKSUM, tmp_path / "a.h5")
    assert (tmp_path / "a.h5").read_bytes() == CONTENT and server.requests == ["/a.h5"]
    assert "100%" in capfd.readouterr().err


def test_download_retries_and_resumes_at_the_last_byte(tmp_path, server):
    server.files["/a.h5"], server.failures = CONTENT, [503]
    server.accepts_ranges, server.max_bytes = True, 2000
    download_file(f"{server.url}/a.h5", CHECKSUM, tmp_path / "a.h5")
    assert (tmp_path / "a.h5").read_bytes() == CONTENT
    assert len(server.requests) == 1 + 6 and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("content", "missing_bytes", "cause"),
    [(None, 0, "404"), (CONTENT[:999], 500, "broke off"), (CONTENT[:999], 0, "checksum")],
    ids=["missing", "interrupted", "wrong_checksum"],
)
def test_failed_download_leaves_no_file(tmp_path, server, content, missing_bytes, cause):
    server.files["/a.h5"], server.missing_bytes = content, missing_bytes
    with pytest.raises(JetgaugeError, match=f"^{server.url}/a.h5: [^\n]*{cause}[^\n]*$"):
        download_file(f"{server.url}/a.h5", CHECKSUM, tmp_path / "a.h5")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("sample", "splits", "names"),
    [
        ({"dataset": "qg_pythia", "jets": 100_002}, {}, ["QG_jets.npz", "QG_jets_1.npz"]),
        ({"dataset": "qg_herwig"}, {}, [f"QG_jets_herwig_{i}.npz" for i in range(20)]),
        ({"dataset": "qg_pythia_bc"}, {"train": 60_000}, ["QG_jets_withbc_0.npz"]),
        ({"dataset": "top"}, {"train": 1_200_000}, ["train.h5", "val.h5", "test.h5"]),
        (
            {"dataset": "jetclass"},
            {"train": 4_000_000},
            [
                f"JetClass_Pythia_{part}.tar"
                for part in ("train_100M_part0", "train_100M_part1", "val_5M", "test_20M")
            ],
        ),
    ],
)
def test_only_required_files_are_selected(sample, splits, names):
    inputs = build_sources(sample, splits=splits).inputs["a"]
    assert [source.path.rpartition("/")[2] for source in inputs] == names
    assert all(re.fullmatch(r"md5:\w{32}|sha256:\w{64}", source.checksum) for source in inputs)


def test_request_for_more_jets_than_the_dataset_has_is_rejected():
    with pytest.raises(JetgaugeError, match=r"samples\.a: qg_pythia has 2000000 jets"):
        build_sources({"dataset": "qg_pythia"}, splits={"train": 1_600_000})


@pytest.mark.parametrize("is_local", [False, True])
def test_files_from_a_mirror_keep_the_official_split(tmp_path, monkeypatch, server, is_local):
    monkeypatch.chdir(tmp_path)
    split_by_file = dict(zip(("train.h5", "val.h5", "test.h5"), SPLITS, strict=True))
    rows = ["dataset,file,split,checksum"]
    for seed, (name, split) in enumerate(split_by_file.items()):
        content = write_top_tagging(
            tmp_path / name, *create_padded_jets(seed=seed)[1:]
        ).read_bytes()
        server.files[f"/top/{name}"] = content
        rows.append(f"top,{name},{split},md5:{hashlib.md5(content).hexdigest()}")
    monkeypatch.setattr(datasets, "CATALOGUE", tmp_path / "catalogue.csv")
    datasets.CATALOGUE.write_text("\n".join(rows))

    sources = build_sources(
        {"dataset": "top", "mirror": str(tmp_path) if is_local else f"{server.url}/top/"}
    )
    inputs = sources.inputs["a"]
    for name, source in zip(split_by_file, inputs, strict=True):
        if not is_local:
            download_dataset_file(
                source.path, f"{sources.urls['top']}/{name}", sources.get_checksum("top", name)
            )
    assert len(server.requests) == (0 if is_local else 3)
    store_files(inputs, "a.h5", min_pt=30)
    store_files(["a.h5"], "copy.h5", min_pt=0)
    compute_observables("copy.h5", "table.h5", "a", Splits())
    table, _ = read_columns("table.h5", "observables")
    for split_index, (name, split) in enumerate(split_by_file.items()):
        ids = read_split("a.h5", Splits(), split).id
        official = read_jets(name).apply_pt_cut(30)
        assert set(ids) == set(official.id)
        assert set(table["id"][table["split"] == split_index]) == set(ids)

    (tmp_path / inputs[1].path).write_bytes(server.files["/top/val.h5"][:-1])
    with pytest.raises(JetgaugeError, match=r"val\.h5: its md5 is not the published one"):
        store_files(inputs, "a.h5", min_pt=0)


def test_workflow_rejects_a_download_with_a_wrong_checksum(tmp_path, server):
    server.files["/QG_jets.npz"] = CONTENT
    samples = {"a": {"dataset": "qg_pythia", "jets": 1000, "mirror": server.url}}
    output = run_workflow(tmp_path, {"samples": samples}, "--", "jets", succeeds=False)
    assert f"jetgauge: {server.url}/QG_jets.npz: its checksum" in output
    assert "localrule download_file" in output and server.requests == ["/QG_jets.npz"]
    assert not [path for path in (tmp_path / "results/_downloads").rglob("*") if path.is_file()]


def test_dry_run_of_paper_config_makes_no_network_request(tmp_path, server, monkeypatch):
    for scheme in ("http", "https"):
        monkeypatch.setenv(f"{scheme}_proxy", server.url)
    server.verify_request = lambda *connection: server.requests.append(connection)
    output = run_workflow(
        tmp_path, REPOSITORY / "config/paper.yaml", "--dry-run", "--quiet", "rules"
    )
    jobs = {rule: int(count) for rule, count in re.findall(r"(?m)^(\w+) +(\d+)$", output)}
    assert jobs["download_file"] == 26
    assert (jobs["prepare_generator"], jobs["generate_shard"]) == (1, 124)
    assert jobs["train_single"] == 18 + 5 and not server.requests  # 5 jobs pretrain OmniLearn.
