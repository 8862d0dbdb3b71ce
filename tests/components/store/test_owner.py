import pytest

from components.store.owner import Owner


@pytest.mark.parametrize(
    ("change", "is_gone"),
    [
        ({}, True),
        ({"namespace": None, "boot": None}, True),
        ({"namespace": "pid:[1]"}, False),
        ({"boot": "of another machine with this name"}, False),
        ({"boot": "before a restart", "started_at": 1.0}, True),
        ({"machine": "another"}, False),
    ],
)
def test_a_process_that_is_not_found_is_gone_only_where_its_id_holds(change, is_gone):
    owner = Owner.this_process()

    assert not owner.is_gone()
    assert owner.model_copy(update={"pid": 2**22 + 1} | change).is_gone() == is_gone
