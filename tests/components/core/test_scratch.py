import shutil
import subprocess
import sys
import tempfile

from components.core.scratch import remove_abandoned_scratch, scratch_folder

KILLED = "import os\nfrom components.core.scratch import *\nwith scratch_folder(): os._exit(9)"


def test_a_killed_process_leaves_a_folder_that_is_removed_while_those_in_use_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with scratch_folder() as live:
        subprocess.run([sys.executable, "-c", KILLED], check=False)
        assert len(list(tmp_path.iterdir())) == 2

        remove_abandoned_scratch()

        assert list(tmp_path.iterdir()) == [live]
    assert not live.exists()


def test_a_users_folder_with_the_prefix_stays_and_so_does_a_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "meshmark-scratch-notes").mkdir()
    with scratch_folder() as live:
        shutil.copytree(live, tmp_path / live.name.replace("scratch-", "scratch-kept-"))

    remove_abandoned_scratch()

    assert len(list(tmp_path.iterdir())) == 2
