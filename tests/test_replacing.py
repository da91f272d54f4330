"""Writing a file keeps its permissions, and leaves nothing behind for good."""

import os
import signal
import subprocess
import sys

import pytest

import noisygraph as ng
from noisygraph.storage.replacing import replacing

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs modes and signals")
GRAPH = ng.Graph([[0, 1], [1, 0]])


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400, 0o666])
def test_a_file_keeps_its_mode_and_is_private_while_it_is_written(mode, tmp_path):
    (path := tmp_path / ("g" * 250)).touch()
    path.chmod(mode)
    os.utime(path, (0, 0))
    with replacing(path) as partial:
        assert partial.stat().st_mode & 0o077 == 0
    assert path.stat().st_mode & 0o777 == mode
    assert path.stat().st_mtime > 0


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    GRAPH.save(tmp_path / "new")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


def stop_while_writing(folder, script):
    """Start a process that prints a line while it writes, and return it at that moment."""
    process = subprocess.Popen([sys.executable, "-c", script], cwd=folder, stdout=subprocess.PIPE)
    with process.stdout:
        process.stdout.readline()
    return process


def test_the_next_write_removes_what_a_killed_one_left_and_spares_a_running_one(tmp_path):
    script = """
import time
from noisygraph.storage.replacing import replacing
with replacing("first"):
    print(flush=True)
    time.sleep(60)
"""
    with stop_while_writing(tmp_path, script) as process:
        GRAPH.save(tmp_path / "second")
        assert len(list(tmp_path.iterdir())) == 2
        process.terminate()
    GRAPH.save(tmp_path / "second")
    assert list(tmp_path.iterdir()) == [tmp_path / "second"]


def test_the_command_cleans_up_on_sigterm(tmp_path):
    (tmp_path / "edges.csv").write_text("source,target\na,b\nb,c\n")
    script = """
import time
from noisygraph.cli import main, outputs
outputs.write_csv = lambda *_: (print(flush=True), time.sleep(60))
main("cluster edges.csv --seed a --mass 1.5 -o members.csv".split())
"""
    with stop_while_writing(tmp_path, script) as process:
        assert len(list(tmp_path.iterdir())) == 2
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert list(tmp_path.iterdir()) == [tmp_path / "edges.csv"]
