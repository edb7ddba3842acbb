import hashlib
import os
import time

from unskew import cache_files


def test_a_remembered_hash_is_used_only_while_the_file_is_unchanged(tmp_path, cache_folder, monkeypatch):
    monkeypatch.setattr(cache_files, "_WORTH_REMEMBERING_BYTES", 1)
    (file := tmp_path / "weights").write_bytes(b"first")
    assert cache_files.weights_digest(file) == hashlib.sha256(b"first").digest()
    assert not list(cache_folder.glob("digests/*")), "a file that has only just changed is not remembered"

    monkeypatch.setattr(cache_files, "_SETTLED_SECONDS", -1)
    cache_files.weights_digest(file)
    (record,) = cache_folder.glob("digests/*")
    record.write_bytes(b"x" * 32)
    assert cache_files.weights_digest(file) == b"x" * 32

    before = file.stat()
    time.sleep(0.02)
    file.write_bytes(b"other")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cache_files.weights_digest(file) == hashlib.sha256(b"other").digest()
