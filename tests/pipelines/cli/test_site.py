"""What the commands say about the site file."""

from pathlib import Path

import pytest

from tests.components.gate.commands import meshmark

SITE = Path("meshmark.yaml")


def test_setup_names_the_new_defaults_and_a_way_round_them_that_works():
    said = meshmark("setup", "gke-cpu-hello", "cloud.project=my-proj").stderr

    assert "results=gs://my-proj-meshmark" in said
    assert "target.kind=job" in said
    assert "add target.kind=local results=.meshmark" in said
    assert meshmark("check", "{name: mine}", "target.kind=local", "results=.meshmark").returncode == 0


def test_a_store_that_fails_is_traced_to_the_site_file_only_if_it_came_from_there():
    Path("file").touch()
    SITE.write_text("results: file/store")

    assert "address is in meshmark.yaml. To use a local one, add results=.meshmark" in meshmark("run", "hello").stderr
    assert "address is in meshmark.yaml" in meshmark("check", "hello").stdout
    for words in (["hello", "results=file/store"], ["{results: file/store2}"]):
        done = meshmark("run", *words)
        assert (done.returncode, "meshmark.yaml" in done.stderr) == (4, False)


@pytest.mark.parametrize("command", ["history", "gc"])
def test_a_misspelt_key_is_not_passed_over(command):
    SITE.write_text("reslts: elsewhere")

    done = meshmark(command)

    assert done.returncode == 0
    assert "has reslts, which is not a key and is ignored here. Did you mean results?" in done.stderr


def test_a_misspelt_key_can_be_removed_but_not_added():
    SITE.write_text("reslts: elsewhere\nhardware: {hots: 3, hosts: 2}")

    assert meshmark("site", "reslts=null", "hardware.hots=null").returncode == 0
    assert SITE.read_text().endswith("them.\nhardware:\n  hosts: 2\n")
    for word in ("hardware.hots=3", "hardware.hots=null"):
        assert "meshmark.yaml, with these changes, is not a valid" in meshmark("site", word).stderr


def test_lost_comments_are_reported_once_and_the_editors_line_stays():
    editor = "# yaml-language-server: $schema=meshmark.schema.json\n"
    SITE.write_text(mine := f"{editor}env: {{A: 'x #1'}}  # Mine.\n")

    assert "now meshmark.yaml.bak" in meshmark("site", "name=a").stderr
    assert meshmark("site", "name=b").stderr == ""
    assert SITE.read_text().startswith(editor)
    SITE.write_text("name: c  # Later.\n")
    assert "now meshmark.yaml.bak2" in meshmark("site", "name=d").stderr
    assert Path("meshmark.yaml.bak").read_text() == mine


def test_a_site_file_with_the_other_ending_is_pointed_out_unless_it_is_the_spec():
    Path("meshmark.yml").write_text("results: elsewhere")

    assert "meshmark.yml is not read" in meshmark("history").stderr
    assert meshmark("plan", "meshmark.yml").stderr == ""
