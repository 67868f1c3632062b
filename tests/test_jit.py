import subprocess
import sys

import numpy as np
import pytest

from fgbr_cli.jit import convert_to_record
from fgbr_cli.settings.tracking import TrackingSettings

KERNEL_SOURCE = """
from fgbr_cli.jit import compile_kernel
from jit_callee import compute_value

@compile_kernel
def run():
    return compute_value()
"""
SCRIPT_SOURCE = """
import logging
logging.basicConfig(level=logging.INFO)
import jit_kernel
print(jit_kernel.run())
"""


def test_a_record_has_the_values_of_nested_settings():
    settings = TrackingSettings(max_cost=7)
    record = convert_to_record(settings)
    assert record.max_cost == 7
    np.testing.assert_equal(record.motion.process_noise, settings.motion.process_noise)


@pytest.mark.slow
def test_a_kernel_is_compiled_once_and_again_when_a_callee_in_another_file_changes(tmp_path):
    (tmp_path / "jit_kernel.py").write_text(KERNEL_SOURCE)
    outcomes = []
    for value in 1, 1, 20:
        (tmp_path / "jit_callee.py").write_text(f"def compute_value():\n    return {value}\n")
        command = [sys.executable, "-c", SCRIPT_SOURCE]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        outcomes.append((int(result.stdout), "Compiling" in result.stderr))
    assert outcomes == [(1, True), (1, False), (20, True)]
