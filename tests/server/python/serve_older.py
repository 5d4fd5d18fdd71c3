"""Runs the ClickHouse server that an older embedded build contains, in the current folder.

Like serve.py, it writes its HTTP port to the file "port" and ends when standard input closes.
"""

import ctypes
import os
import re
import sys
import threading
import time
from pathlib import Path

# Where the parent sends standard error.
LOG = Path("log")
# `mainEntryClickHouseServer(int, char**)`. It is private, which is why the builds are pinned.
SERVER_MAIN = "_Z25mainEntryClickHouseServeriPPc"
ARGUMENTS = [b"clickhouse-server", b"--config-file=config.xml"]
CONFIG = """<clickhouse>
    <path>data/</path>
    <logger><console>1</console><level>information</level></logger>
    <!-- These builds default to a single thread for all background tasks. -->
    <background_schedule_pool_size>16</background_schedule_pool_size>
</clickhouse>"""


def report_port() -> None:
    while not (found := re.search(r"Listening for http://[\d.]+:(\d+)", LOG.read_text("utf-8"))):
        time.sleep(0.02)
    Path("port").write_text(f"{found[1]}\n")


def end_with_standard_input() -> None:
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    [library] = Path(os.environ["PYTHONPATH"]).glob("chdb/_chdb.*.so")
    # A watchdog would run the server in a second process, which `kill` does not reach.
    os.environ["CLICKHOUSE_WATCHDOG_ENABLE"] = "0"
    Path("config.d").mkdir(exist_ok=True)
    Path("config.d/server.xml").write_text(CONFIG)
    for task in [report_port, end_with_standard_input]:
        threading.Thread(target=task, daemon=True).start()
    argv = (ctypes.c_char_p * (len(ARGUMENTS) + 1))(*ARGUMENTS)
    sys.exit(ctypes.CDLL(str(library))[SERVER_MAIN](len(ARGUMENTS), argv))


if __name__ == "__main__":
    main()
