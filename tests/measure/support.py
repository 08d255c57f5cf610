"""Measuring a declared case in this process, as a worker would."""

from pathlib import Path

from kernelgate.measure import Tolerance
from kernelgate.measure.cases.modules import with_modules_as_arguments
from kernelgate.measure.cases.passes import each_pass
from kernelgate.measure.trial import measure
from kernelgate.records import requests
from kernelgate.records.messages import Entry

CLOSE = Tolerance(rtol=2e-2, atol=2e-2)


def expanded(case):
    return each_pass(with_modules_as_arguments(case))


def results_of(case, device, request=requests.CHECK_ALONE, known=None):
    """By id."""
    return {
        one.id: measure(
            one, Entry(one.id, Path(), "", 0, (), True, known=known), device, request
        ).result
        for one in expanded(case)
    }


def result_of(case, device, request=requests.CHECK_ALONE, known=None):
    (result,) = results_of(case, device, request, known).values()
    return result
