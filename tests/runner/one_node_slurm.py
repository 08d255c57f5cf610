"""A real Slurm of one node, which listens on loopback only and lives in a temporary folder."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

_SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 Features=h100,h200
PartitionName=open Nodes=ALL Default=YES State=UP
PartitionName=closed Nodes=ALL State=DOWN
"""


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def one_node_slurm():
    """Gives the value for SLURM_CONF."""
    # Not a skip: a session that was asked for must not pass by skipping.
    if absent := [name for name in ("munged", "slurmctld", "slurmd") if not shutil.which(name)]:
        pytest.fail(f"needs {', '.join(absent)} on the PATH")
    with ExitStack() as stack:
        # Not pytest's folder, whose path may be too long for a socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        host, ports = socket.gethostname().partition(".")[0], [_free_port(), _free_port()]
        settings = folder / "slurm.conf"
        settings.write_text(
            _SETTINGS.format(host=host, ports=ports, user=getpass.getuser(), folder=folder)
        )
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        files = [f"--{x}-file={folder}/munge.{x}" for x in ("key", "pid", "seed")]
        munged = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files]
        variables, log = os.environ | {"SLURM_CONF": str(settings)}, folder / "log"
        output = stack.enter_context(log.open("w"))

        def start(command, is_ready):
            daemon = subprocess.Popen(command, env=variables, stdout=output, stderr=output)
            stack.callback(daemon.wait)
            stack.callback(daemon.kill)
            for _ in range(300):
                if is_ready():
                    return
                time.sleep(0.2)
            pytest.fail(f"{command[0]} did not start:\n{log.read_text()}")

        def node():
            command = ["sinfo", "--noheader", "--partition=open", "--format=%T"]
            return subprocess.run(command, env=variables, capture_output=True, text=True).stdout

        start(munged, (folder / "munge.socket").exists)
        start(["slurmctld", "-D"], node)
        start(["slurmd", "-D"], lambda: node() == "idle\n")
        yield str(settings)
