"""Several devices and several processes, each of which needs a process that is set up for it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ON_CPUS = os.environ | {"JAX_PLATFORMS": "cpu"}


@pytest.mark.parametrize("selection", ["auto", "not auto"])
def test_four_devices(selection):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-n0",
        "tests/scale/on_four_devices.py",
        "-k",
        selection,
    ]
    subprocess.run(command, cwd=ROOT, env=ON_CPUS | {"JAX_NUM_CPU_DEVICES": "4"}, check=True)


def test_two_processes_give_the_in_memory_answer():
    """A network with only loopback keeps Gloo's listeners off every other interface."""
    isolated = [
        "unshare",
        "--net",
        "--map-root-user",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "-",
    ]
    if subprocess.run(["env", *isolated, "true"]).returncode:
        pytest.skip("needs unshare and ip, for a network that has only loopback")
    command = [*isolated, sys.executable, "examples/several_hosts.py"]
    output = subprocess.check_output(command, cwd=ROOT, env=ON_CPUS, text=True, timeout=900)
    differences = [float(line.split()[-1]) for line in output.splitlines() if "differs" in line]
    assert len(differences) == 8
    assert max(differences) < 1e-3
