"""Which hosts are slower than their peers. Step time cannot tell, since collectives make every host wait."""

import math
from collections.abc import Sequence
from statistics import median

from components.evaluation.series import Series
from components.store.result import HostResult

_FEWEST_STEPS = 3


def find_stragglers(series: Series, hosts: Sequence[HostResult]) -> dict[int, str]:
    """One sentence for each slow host."""
    return {}
