"""A program's side of `compare.py`: it names its rows, and then times one for each name that it reads."""

import faulthandler
import json
import signal
import sys
from collections.abc import Callable, Mapping

# Gives the seconds of one call, and a sample of its result.
Row = Callable[[], tuple[float, list[float]]]

# `compare.py` ends a program that takes too long, and this shows where it was.
faulthandler.enable()
faulthandler.register(signal.SIGTERM, chain=True)


def take(rows: Mapping[str, Row]) -> None:
    print(json.dumps(list(rows)), flush=True)
    for line in sys.stdin:
        print(json.dumps(rows[line.strip()]()), flush=True)
