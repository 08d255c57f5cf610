"""The worker process. Its arguments are `SOCKET [COMMIT REPOSITORY COPY [PACKAGES]]`."""

import ctypes
import faulthandler
import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from kernelgate.errors import CannotJudge
from kernelgate.runner.worker.redirect import Redirect

_PR_SET_PDEATHSIG = 1


def serve(connection: Connection, checkout: Sequence[str]) -> None:
    folders = [Path(name) for name in checkout[1:]]
    redirect = Redirect(*folders) if checkout else None
    # Importing torch makes many objects that stay. Searching them slows the start and the exit.
    gc.disable()
    from kernelgate.measure.identity.installed_copies import InstalledCopies
    from kernelgate.measure.service import Service

    service = Service()
    installed = InstalledCopies(folders[0], folders[1].parent, checkout[0]) if checkout else None
    gc.freeze()
    gc.enable()
    sys.dont_write_bytecode = True  # the cases can be in site-packages
    while True:
        try:
            action, arguments = connection.recv()
        except EOFError:
            service.close()
            return
        compiled_before = service.compilations.count
        try:
            reply = getattr(service, action)(*arguments)
            if redirect and installed:
                redirect.refuse_leaks()
                installed.refuse_loaded()
        except CannotJudge as error:
            reply = error
        connection.send((reply, service.compilations.count > compiled_before))


if __name__ == "__main__":
    # A kernel that hangs must not keep the card after the command is killed.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    faulthandler.enable()
    socket, *checkout = sys.argv[1:]
    os.set_inheritable(int(socket), False)
    with suppress(EOFError, KeyboardInterrupt):
        serve(Connection(int(socket)), checkout)
