"""Usage: together.py FOLDER TRAINERS SCRIPT [ARGUMENT]...

Runs a script, but holds its loop back until that many trainers have come to theirs. Otherwise the
first trainer to start could take all of a short job's steps.
"""

import os
import runpy
import sys
import time
from pathlib import Path

from paceline._core.program import Batches

folder, trainers = Path(sys.argv[1]), int(sys.argv[2])
begin = Batches.__iter__


def begin_together(batches):
    (folder / str(os.getpid())).touch()
    while len(list(folder.iterdir())) < trainers:
        time.sleep(0.01)
    return begin(batches)


Batches.__iter__ = begin_together
sys.argv = sys.argv[3:]
runpy.run_path(sys.argv[0], run_name="__main__")
