"""Triton's and Inductor's folders, after a power cut."""

import pytest

from camloom.engine.backends.torch.compile_cache import checked_cache
from tests import needs

triton = needs.module("triton")


def _nothing(x):
    pass


def compiled():
    from triton.backends.compiler import GPUTarget

    with checked_cache("triton") as folder, triton.knobs.cache.scope():
        triton.knobs.cache.dir = str(folder)
        source = triton.compiler.ASTSource(triton.JITFunction(_nothing), {"x": "*fp32"})
        return triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]


def test_empty_and_cut_files_are_compiled_again_and_whole_ones_are_not(tmp_path, monkeypatch):
    monkeypatch.setenv("CAMLOOM_CACHE", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    code = compiled()
    (cubin,) = tmp_path.rglob("*.cubin")
    written = cubin.stat().st_mtime_ns
    assert compiled() == code and cubin.stat().st_mtime_ns == written
    cubin.write_bytes(code[: len(code) // 2])
    assert compiled() == code
    for path in tmp_path.rglob("*.json"):
        path.write_bytes(b"")
    assert compiled() == code


@pytest.mark.parametrize("name", ["locks/a.lock", "key/lock", "key/tmp.pid_1_2/a.cubin", "ab/.1.2.tmp"])
def test_the_files_that_another_process_is_using_stay(name, tmp_path, monkeypatch):
    monkeypatch.setenv("CAMLOOM_CACHE", str(tmp_path))
    (path := tmp_path / "inductor" / name).parent.mkdir(parents=True)
    path.touch()
    with checked_cache("inductor"):
        assert path.exists()
