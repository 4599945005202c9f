"""Weights and graphs by URL, against a loopback server that also stands in for the Hugging Face Hub."""

import hashlib
import http.server
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import gdown
import huggingface_hub.constants
import pytest
import torch

import haa_plugin
from haa_plugin import HAAError
from haa_plugin.checkpoint import download, file_format
from helpers import build_train_command


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves ``files`` by file name, and logs each request's path in ``requests``."""
    torch.save({"weight": torch.ones(2)}, "served.pth")
    content = Path("served.pth").read_bytes()
    state = SimpleNamespace(requests=[], user_agents=[], checksum=hashlib.sha256(content).hexdigest())
    state.files = dict.fromkeys(("model.pth", "truncated", "login"), content) | {"m.xml": b"graph", "m.bin": b"data"}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            state.requests.append(self.path)
            state.user_agents.append(self.headers["User-Agent"])
            name = unquote(urlsplit(self.path).path).rpartition("/")[2]
            body = state.files.get(name, b"")
            self.send_response(302 if name == "redirect" else 200 if name in state.files else 404)
            if name == "redirect":
                self.send_header("Location", f"{state.url.replace('http', 'ftp')}/model.pth")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Type", "text/html" if name == "login" else "application/octet-stream")
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
            self.send_header("X-Repo-Commit", hashlib.sha1(repr(state.files).encode()).hexdigest())
            self.end_headers()
            return body[:99] if name == "truncated" else body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.handle_error = lambda *_: None  # the client closes the connection of a rejected response
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        state.url = f"http://127.0.0.1:{httpd.server_port}"
        monkeypatch.setenv("HAA_CACHE", str(tmp_path / "cache"))
        hub_settings = {
            "ENDPOINT": state.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": state.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_ETAG_TIMEOUT": 1_500_000_000,  # a mirror's value for "no limit"
        }
        for name, value in hub_settings.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        yield state
        httpd.shutdown()


@pytest.fixture(params=["http", "hub"])
def base_url(request, server):
    return server.url if request.param == "http" else "hf://lab/reid"


def test_read_sends_no_request_for_cached_file(base_url, server):
    file_format.read_checkpoint(f"{base_url}/model.pth")
    server.requests.clear()
    assert file_format.read_checkpoint(f"{base_url}/model.pth")["state_dict"]["weight"].tolist() == [1, 1]
    assert server.requests == []


def test_read_accepts_matching_checksum(base_url, server):
    assert (
        "weight" in file_format.read_checkpoint(f"{base_url}/model.pth#sha256={server.checksum.upper()}")["state_dict"]
    )


def test_read_rejects_other_checksum(base_url, server):
    for _ in range(2):
        with pytest.raises(HAAError, match=f"its sha256 is {server.checksum}"):
            file_format.read_checkpoint(f"{base_url}/model.pth#sha256={'0' * 64}")


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "404"), ("truncated", "cannot download"), ("login", "web page"), ("redirect", "use an https")],
)
def test_read_does_not_cache_failed_download(name, message, server):
    for _ in range(2):
        with pytest.raises(HAAError, match=message):
            file_format.read_checkpoint(f"{server.url}/{name}")
    assert server.requests == [f"/{name}"] * 2


def test_read_rejects_other_scheme(server):
    with pytest.raises(HAAError, match="use an https"):
        file_format.read_checkpoint(server.url.replace("http", "ftp") + "/model.pth")


def test_read_downloads_corrupt_file_again(base_url, server):
    server.files["late.pth"] = b'{"error": "quota"}'
    with pytest.raises(HAAError, match="not a weights file"):
        file_format.read_checkpoint(f"{base_url}/late.pth")
    server.files["late.pth"] = server.files["model.pth"]
    assert "weight" in file_format.read_checkpoint(f"{base_url}/late.pth")["state_dict"]


@pytest.mark.parametrize(
    ("uri", "expected_path"),
    [
        ("hf://lab/reid", "/lab/reid/resolve/main/model.pth"),
        ("hf://lab/reid@v2/best/model.pth", "/lab/reid/resolve/v2/best/model.pth"),
        ("hf://models/lab/reid/model.pth", "/lab/reid/resolve/main/model.pth"),
        ("hf://datasets/lab/reid/model.pth", "/datasets/lab/reid/resolve/main/model.pth"),
        ("hf://lab/reid@refs/pr/3/model.pth", "/lab/reid/resolve/refs%2Fpr%2F3/model.pth"),
        ("hf://lab/reid@a%2Fb/model.pth", "/lab/reid/resolve/a%2Fb/model.pth"),
    ],
)
def test_hub_uri_requests_only_its_file(uri, expected_path, server):
    download.resolve_file(uri)
    assert set(server.requests) == {expected_path}
    assert not any("torch/" in user_agent for user_agent in server.user_agents)


@pytest.mark.parametrize("uri", ["hf://", "hf://lab", "hf://buckets/lab/reid/model.pth"])
def test_hub_uri_must_name_repository(uri, server):
    with pytest.raises(HAAError, match="expected"):
        download.resolve_file(uri)


def test_drive_link_is_downloaded_once(server, monkeypatch):
    file_ids = []

    def download_from_drive(id, output, quiet):
        file_ids.append(id)
        return shutil.copy("served.pth", output)

    monkeypatch.setattr(gdown, "download", download_from_drive)
    for _ in range(2):
        assert "weight" in file_format.read_checkpoint("https://drive.google.com/file/d/Ab-1/view")["state_dict"]
    assert file_ids == ["Ab-1"]


def test_fetch_sidecar_puts_regular_file_beside_graph(base_url):
    graph_path = download.resolve_file(f"{base_url}/graphs/m.xml")
    sidecar_path = download.fetch_sidecar(f"{base_url}/graphs/m.xml", "m.bin")
    assert sidecar_path == graph_path.with_suffix(".bin")
    assert sidecar_path.read_bytes() == b"data"
    assert not sidecar_path.is_symlink()


def test_signed_graph_url_is_stored_as_cached_path(server):
    url = f"{server.url}/m.xml?signature=s3cret"
    download.fetch_sidecar(url, "m.bin")
    stored_source = download.get_portable_source(url)
    assert Path(stored_source).name == "m.xml"
    assert download.fetch_sidecar(stored_source, "m.bin").read_bytes() == b"data"
    assert server.requests == ["/m.xml?signature=s3cret", "/m.bin?signature=s3cret"]


@pytest.mark.parametrize("relative_path", ["../m.bin", "/m.bin", "a\\..\\..\\m.bin", "C:m.bin", ""])
def test_fetch_sidecar_rejects_path_outside_directory(relative_path, server):
    with pytest.raises(HAAError, match="inside the graph's directory"):
        download.fetch_sidecar(f"{server.url}/m.xml", relative_path)


def test_evict_on_error_downloads_graph_and_sidecar_again(base_url, server):
    url = f"{base_url}/m.xml"
    download.fetch_sidecar(url, "m.bin")
    with pytest.raises(RuntimeError), download.evict_on_error(url):
        raise RuntimeError
    server.files |= {"m.xml": b"new graph", "m.bin": b"new data"}
    assert download.resolve_file(url).read_bytes() == b"new graph"
    assert download.fetch_sidecar(url, "m.bin").read_bytes() == b"new data"


def test_evict_download_keeps_local_file(server):
    path = download.resolve_file(f"{server.url}/m.xml")
    download.evict_download(str(path))
    assert path.exists()


def test_commands_never_print_or_store_token(server, run_directory, dataset_root, run_cli):
    server.files["model.pth"] = (run_directory / "model.pth").read_bytes()
    base_url = server.url.replace("//", "//me:s3cret@")
    url = f"{base_url}/model.pth?token=s3cret"
    query_directory = dataset_root / "drawn_people/query"
    assert haa_plugin.load_model(url).input_size == (96, 32)
    outputs = [
        run_cli("index", query_directory, "--gallery", "g.db", "--weights", url),
        run_cli("search", query_directory, "--gallery", "g.db"),
        run_cli("test", "--weights", url, "--root", dataset_root, "-t", "drawn_people"),
        run_cli(*build_train_command(dataset_root, "out", "model.load_weights", url, "train.max_epoch", 1)),
        run_cli(
            "extract", query_directory, "--weights", f"{base_url}/absent?token=s3cret", "--out", "f.npz", fails=True
        ),
    ]
    assert "s3cret" not in "".join(outputs)
    assert [path for path in Path().rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()] == []
