"""`killer.py SCRIPT ...` runs the script, and kills it ten batches into its second epoch."""

import os
import runpy
import signal
import sys

from awning._passes import Passes

read_batches = Passes.batches


def batches(self, skip=0):
    for step, batch in enumerate(read_batches(self, skip)):
        if (self.schedule.epoch, step) == (1, 10):
            os.kill(os.getpid(), signal.SIGKILL)
        yield batch


if __name__ == "__main__":
    Passes.batches = batches
    sys.argv = sys.argv[1:]
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
