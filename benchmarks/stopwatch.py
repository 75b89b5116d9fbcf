"""Run the command given as arguments, and print its exit status, wall time and peak memory in bytes.

A child's `ru_maxrss` starts at the size of the process that forked it. The benchmark holds whole models, so
it starts each tool through this script, which holds nothing.
"""

import os
import sys
import time

if __name__ == "__main__":
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
    _, status, usage = os.wait4(child, 0)
    unit = 1 if sys.platform == "darwin" else 1024
    print(os.waitstatus_to_exitcode(status), time.perf_counter() - start, usage.ru_maxrss * unit)
