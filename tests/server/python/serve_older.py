"""Runs the ClickHouse server that an older embedded build contains, in the current folder.

It logs its HTTP port to standard error, and ends when standard input closes. No other thread may
open a file, as the server closes all descriptors when it starts.
"""

import ctypes
import os
import sys
import threading
from pathlib import Path

# `mainEntryClickHouseServer(int, char**)`. It is private, which is why the builds are pinned.
SERVER_MAIN = "_Z25mainEntryClickHouseServeriPPc"
ARGUMENTS = [b"clickhouse-server", b"--config-file=config.xml"]
CONFIG = """<clickhouse>
    <path>data/</path>
    <logger><console>1</console><level>information</level></logger>
    <!-- These builds default to a single thread for all background tasks. -->
    <background_schedule_pool_size>16</background_schedule_pool_size>
</clickhouse>"""


def end_with_standard_input() -> None:
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    [library] = Path(os.environ["PYTHONPATH"]).glob("chdb/_chdb.*.so")
    # A watchdog would run the server in a second process, which `kill` does not reach.
    os.environ["CLICKHOUSE_WATCHDOG_ENABLE"] = "0"
    Path("config.d").mkdir(exist_ok=True)
    Path("config.d/server.xml").write_text(CONFIG)
    threading.Thread(target=end_with_standard_input, daemon=True).start()
    argv = (ctypes.c_char_p * (len(ARGUMENTS) + 1))(*ARGUMENTS)
    sys.exit(ctypes.CDLL(str(library))[SERVER_MAIN](len(ARGUMENTS), argv))


if __name__ == "__main__":
    main()
