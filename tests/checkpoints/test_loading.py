import functools
import http.server
import os
import pickle
import threading

import numpy as np
import pytest
import safetensors.torch
import torch

import mmcompat
from devtools.installed import LIBRARY
from mmcompat import settings
from mmcompat.checkpoints import hub, loading
from mmcompat.versions import satisfied
from tests.support import only_line_3


class Calls:
    def __init__(self, function, *arguments):
        self.reduced = (function, arguments)

    def __reduce__(self):
        return self.reduced


def read(name):
    return LIBRARY.engine.read_checkpoint(str(name))


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.patch("load-file")
def test_code_is_refused_by_name_until_the_file_is_trusted(tmp_path, zipped):
    marker, path = tmp_path / "marker", tmp_path / "a.pth"
    torch.save(dict(meta=Calls(os.mkdir, str(marker))), path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(mmcompat.UserError, match="posix.mkdir"):
        read(path)
    assert not marker.exists()
    settings.use(settings.Settings.parse(dict(trusted_checkpoints=[str(path)])))
    read(path)
    assert marker.exists()


@pytest.mark.patch("load-url")
def test_code_is_refused_from_a_url(tmp_path, monkeypatch):
    torch.save(dict(meta=Calls(os.mkdir, str(tmp_path / "marker"))), tmp_path / "a.pth")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, words in (("a.pth", "posix.mkdir"), ("absent.pth", "Cannot download")):
            with pytest.raises(mmcompat.UserError, match=words):
                read(f"http://127.0.0.1:{server.server_port}/{name}")
        server.shutdown()
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_getattr_looks_nothing_up(tmp_path, protocol):
    torch.save(Calls(getattr, torch.Size, "__class__"), tmp_path / "a.pth", pickle_protocol=protocol)
    with pytest.raises(mmcompat.UserError, match="builtins.getattr"):
        loading.load(tmp_path / "a.pth")


@pytest.mark.skipif(not satisfied("torch>=2.6"), reason="torch has no such list")
def test_what_others_have_allowed_is_neither_used_nor_lost(tmp_path):
    torch.save(Calls(reversed, [1]), tmp_path / "a.pth")
    with torch.serialization.safe_globals([reversed]):
        with pytest.raises(mmcompat.UserError, match="reversed"):
            loading.load(tmp_path / "a.pth")
        assert reversed in torch.serialization.get_safe_globals()


def test_code_is_refused_where_torch_load_ignores_its_pickle_module(tmp_path, monkeypatch):
    torch.save(Calls(os.mkdir, str(tmp_path / "marker")), tmp_path / "a.pth", _use_new_zipfile_serialization=False)
    load = torch.load  # as torch 1.13 has it:
    monkeypatch.setattr(torch, "load", lambda *args, pickle_module=None, **kwargs: load(*args, **kwargs))
    with pytest.raises(mmcompat.UserError, match="posix.mkdir"):
        loading.load(tmp_path / "a.pth")
    assert not (tmp_path / "marker").exists()


def test_a_file_cannot_change_an_allowed_class(tmp_path):
    state = pickle.dumps((None, dict(changed=True)), protocol=2)[2:-1]
    (tmp_path / "a.pth").write_bytes(b"\x80\x02ctorch.nn.parameter\nParameter\n" + state + pickle.BUILD + pickle.STOP)
    with pytest.raises(mmcompat.UserError, match="cannot be read"):
        loading.load(tmp_path / "a.pth")
    assert not hasattr(torch.nn.Parameter, "changed")


def test_a_failed_load_is_not_tried_again_unrestricted(tmp_path):
    from mmcompat.integrations.engine.loading import restrict_files

    torch.save(Calls(os.mkdir, str(tmp_path / "marker")), tmp_path / "a.pth")
    with pytest.raises(mmcompat.UserError, match="posix.mkdir"):
        restrict_files(torch).load(tmp_path / "a.pth", weights_only=False)


def test_plain_data_and_safetensors_load(tmp_path):
    meta = LIBRARY.engine.config_class()(dict(a=dict(b=(1, 2))))._cfg_dict
    torch.save(dict(meta=meta, score=np.float64(0.5), names=np.array(["a"]), empty=np.zeros(0)), tmp_path / "a.pth")
    loaded = read(tmp_path / "a.pth")
    assert (loaded["meta"]["a"]["b"], loaded["score"], loaded["names"][0]) == ((1, 2), 0.5, "a")
    safetensors.torch.save_file(dict(w=torch.ones(2)), tmp_path / "b.safetensors")
    assert read(tmp_path / "b.safetensors")["w"].tolist() == [1, 1]


@only_line_3
def test_stock_history_buffers_load_without_their_functions(tmp_path):
    from mmengine.logging import HistoryBuffer

    torch.save(dict(message_hub=dict(log_scalars=dict(loss=HistoryBuffer([1.0, 3.0], [1, 1])))), tmp_path / "a.pth")
    assert read(tmp_path / "a.pth")["message_hub"]["log_scalars"]["loss"].mean() == 2


@pytest.mark.patch("load-sources")
def test_hub_weights_come_from_the_cache_and_a_failure_says_what_to_do(tmp_path, monkeypatch):
    import huggingface_hub.constants

    model = tmp_path / "models--owner--net"
    (model / "snapshots" / ("0" * 40)).mkdir(parents=True)
    (model / "refs").mkdir()
    (model / "refs/main").write_text("0" * 40)
    safetensors.torch.save_file(dict(w=torch.ones(1)), model / "snapshots" / ("0" * 40) / "model.safetensors")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert read("hf://owner/net")["w"].item() == 1
    with pytest.raises(mmcompat.UserError, match="put that file's path in the config"):
        hub.download("hf://owner/other")


def test_a_checkpoint_saved_on_a_gpu_loads_without_one(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
        torch.save(dict(weight=torch.ones(2)), tmp_path / "a.pth")
    assert loading.load(tmp_path / "a.pth")["weight"].tolist() == [1, 1]
