"""The real tqdm, Keras and Flax, through the whole pipeline, by the manual's specs."""

import pytest

from benchmarks.programs import LIBRARIES, run_program, spec_in_manual

LAST_STEP = {"tqdm": 60, "keras": 40, "flax": 50}


@pytest.mark.parametrize("library", LIBRARIES)
def test_an_unchanged_program_is_measured(library, tmp_path):
    result, truth = run_program(library, tmp_path)

    # `make bench` holds the 3%. Here there is room for a busy machine, but not for timing the wrong thing.
    assert result["metrics"]["step_time_s"] == pytest.approx(truth, rel=0.2)
    assert result["hosts"][0]["last_step"] == LAST_STEP[library]
    assert result["environment"]["step_timing"] == ("reported" if library == "flax" else "arrival")
    assert len(spec_in_manual(library).splitlines()) <= 6
    assert result["environment"]["observed"] == (library != "tqdm")
    if library != "tqdm":
        observed = (tmp_path / "losses").read_text()
        run_program(library, tmp_path, "workload.observe=false", "record=false")
        assert (tmp_path / "losses").read_text() == observed
