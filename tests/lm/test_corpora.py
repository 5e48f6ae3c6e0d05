"""The named corpora, and their download from a server on this machine."""

import hashlib
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lm.errors import UserError
from lm.text import BOUNDARY, CORPORA, TextOptions, downloads, load_dataset, load_text
from tests.lm.counted import needs_corpora

NAMES = "".join(f"{a}{b}\n" for a in "abcde" for b in "wxyz").encode()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `server.body` as the corpus `names`, and lists the requests in `server.asked`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            if len(server.asked) <= server.silences:
                self.rfile.read(1)  # until the client hangs up
                return
            self.send_response(200 if server.body else 404)
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.body, server.asked, server.silences = NAMES, [], 0
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between retries
    monkeypatch.setattr(downloads, "HOST", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setitem(downloads.FILES, "names.txt", ("n.txt", hashlib.sha256(NAMES).hexdigest()))
    monkeypatch.setenv("LM_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    yield server
    server.shutdown()
    server.server_close()
    thread.join()


def test_a_corpus_is_downloaded_once(server, tmp_path):
    first, again = load_dataset("names"), load_dataset("names")
    assert server.asked == ["/n.txt"]
    assert (tmp_path / "data" / "names.txt").read_bytes() == NAMES
    assert [len(text) for text in (first.train, first.valid, first.test)] == [48, 6, 6]
    assert first.valid.ids.tolist() == again.valid.ids.tolist()


def test_a_download_has_the_mode_of_any_new_file(server, tmp_path):
    load_dataset("names")
    (tmp_path / "other").touch()
    assert (tmp_path / "data" / "names.txt").stat().st_mode == (tmp_path / "other").stat().st_mode


def test_a_server_that_falls_silent_is_asked_again(server, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT", 0.5)
    server.silences = 1
    load_dataset("names")
    assert len(server.asked) > 1
    assert [path.read_bytes() for path in (tmp_path / "data").iterdir()] == [NAMES]


def test_without_lm_data_it_goes_to_the_users_cache(server, tmp_path, monkeypatch):
    monkeypatch.delenv("LM_DATA")
    monkeypatch.setattr("pooch.os_cache", lambda project: tmp_path / "cache" / project)
    load_dataset("names")
    assert (tmp_path / "cache" / "minigrad-lm" / "names.txt").exists()


@pytest.mark.parametrize("body", [b"", b"something else\n"], ids=["missing", "changed"])
def test_a_failed_download_leaves_nothing_and_says_what_to_do(server, tmp_path, body):
    server.body = body
    with pytest.raises(UserError, match=r"(?s)cannot download .*n\.txt.*LM_DATA"):
        load_dataset("names")
    assert not list((tmp_path / "data").iterdir())


def test_a_read_only_folder_is_used_as_it_is(server, tmp_path):
    folder = tmp_path / "data"
    folder.mkdir()
    (folder / "names.txt").write_bytes(NAMES)
    folder.chmod(0o555)
    modified = folder.stat().st_mtime_ns
    assert len(load_dataset("names").train) == 48
    assert (server.asked, folder.stat().st_mtime_ns) == ([], modified)
    folder.chmod(0o755)


def test_another_file_of_the_same_name_is_never_overwritten(server, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "names.txt").write_text("my own list")
    with pytest.raises(UserError, match="SHA-256 differs"):
        load_dataset("names")
    assert (tmp_path / "data" / "names.txt").read_text() == "my own list"


def test_a_file_comes_before_a_corpus_of_the_same_name(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "names").write_text("my own list")
    assert "own" in load_dataset("names").vocabulary


def test_the_built_in_text_repeats_no_paragraph():
    paragraphs = "".join(CORPORA["builtin"].read().values()).split("\n\n")
    assert len(set(paragraphs)) == len(paragraphs) > 1000
    dataset = load_dataset(None, TextOptions(tokens="char"))
    assert dataset.train.unit == "stream"
    assert len(dataset.train) > 10 * len(dataset.valid) > 50_000
    default = load_text("builtin", dataset.vocabulary, "stream")
    assert default.ids.tolist() == dataset.test.ids.tolist()


@needs_corpora
@pytest.mark.parametrize(
    ("name", "units", "size", "lengths"),
    [
        ("shakespeare", ("stream", "stream"), 66, [1_003_854, 111_540]),
        ("ptb", ("stream", "line"), 10_000, [929_589, 73_760, 82_430]),
        ("brown", ("stream", "stream"), 17_906, [800_000, 200_000, 161_192]),
    ],
)
def test_the_published_splits(name, units, size, lengths):
    for counted, unit in enumerate(units):
        dataset = load_dataset(name, counted=bool(counted))
        texts = [text for text in (dataset.train, dataset.valid, dataset.test) if text]
        assert (dataset.train.unit, len(dataset.vocabulary)) == (unit, size)
        assert [len(text) for text in texts] == lengths
        assert (BOUNDARY in dataset.train.ids) == (name != "brown")


@needs_corpora
def test_no_name_is_in_two_splits():
    dataset = load_dataset("names")
    texts = dataset.train, dataset.valid, dataset.test
    names = [name for text in texts for name in dataset.vocabulary.decode(text.ids).split()]
    assert len(names) == len(set(names)) == 29_494
