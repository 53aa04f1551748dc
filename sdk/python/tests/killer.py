"""`killer.py EPOCH:STEP SCRIPT ...` runs the script, and kills it before that batch.

Each rank writes the epoch and the ids of every batch to `batches-RANK`.
"""

import json
import os
import runpy
import signal
import sys

from awning._passes import Passes

read_batches = Passes.batches
kill_at = sys.argv[1]


def batches(self, *args, **kwargs):
    for step, batch in enumerate(read_batches(self, *args, **kwargs)):
        if f"{self.schedule.epoch}:{step}" == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        print(json.dumps([self.schedule.epoch, batch.ids.tolist()]), file=record)
        yield batch


if __name__ == "__main__":
    Passes.batches = batches
    sys.argv = sys.argv[2:]
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    with open(f"batches-{os.environ['RANK']}", "w", buffering=1) as record:
        runpy.run_path(sys.argv[0], run_name="__main__")
