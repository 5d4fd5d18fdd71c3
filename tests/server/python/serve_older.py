"""Puts an HTTP interface before an older embedded ClickHouse, which has none.

It only carries statements, rows and an insert's settings: the real engine runs them.
Like serve.py, it writes its port to the file "port" and ends when standard input closes.
"""

import os
import shutil
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import chdb
import pyarrow
from chdb import session

# Parameters of the HTTP interface, which are not settings.
NOT_SETTINGS = {"database", "decompress", "default_format", "query", "wait_end_of_query"}
CHECKSUM_BYTES = 16
HEADER = struct.Struct("<BII")

ENGINE = session.Session("data")
STARTS_FOR_EACH_STATEMENT = chdb.engine_version.startswith("24.")
ONE_AT_A_TIME = threading.Lock()


def decompress(body: bytes) -> bytes:
    """Reads ClickHouse's LZ4 blocks: a checksum, a header, then the data."""
    plain = b""
    while body:
        _, size, plain_size = HEADER.unpack_from(body, CHECKSUM_BYTES)
        block = body[CHECKSUM_BYTES + HEADER.size : CHECKSUM_BYTES + size]
        plain += pyarrow.decompress(block, plain_size, "lz4_raw", asbytes=True)
        body = body[CHECKSUM_BYTES + size :]
    return plain


def query(sql: str, output: str) -> bytes:
    if sql.startswith("DROP TABLE"):
        # An embedded engine never deletes a dropped table's files, so it would wait for ever.
        sql = sql.replace(" SYNC", "")
    if STARTS_FOR_EACH_STATEMENT and sql.startswith(("DROP", "CREATE OR REPLACE")):
        drop_apart(sql)
        return b""
    result = ENGINE.query(sql, output)
    return b"" if result is None else bytes(result.bytes())


def drop_apart(sql: str) -> None:
    """24.8 hangs on the dropped tables that an earlier start in the same process has seen."""
    Path("statement").write_text(sql, "utf-8")
    script = "import chdb; chdb.query(open('statement', encoding='utf-8').read(), path='data')"
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    shutil.rmtree("data/metadata_dropped", ignore_errors=True)
    if child.returncode != 0:
        raise RuntimeError(child.stderr.decode())


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def run(parameters: dict[str, str], body: bytes) -> bytes:
    if "query" in parameters:
        settings = ", ".join(
            f"{name} = {literal(value)}"
            for name, value in parameters.items()
            if name not in NOT_SETTINGS
        )
        Path("rows").write_bytes(decompress(body) if "decompress" in parameters else body)
        insert, _, name = parameters["query"].rpartition(" FORMAT ")
        clause = f"SETTINGS {settings}" if settings else ""
        sql = f"{insert} FROM INFILE 'rows' {clause} FORMAT {name}"
    else:
        # Without its settings: `SET` would last for every later statement.
        sql = body.decode()
    return query(sql, parameters.get("default_format", "TSV"))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def read_body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", "0")))
        body = b""
        while True:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:size]
            if size == 0:
                return body

    def do_POST(self) -> None:
        parameters = dict(parse_qsl(urlsplit(self.path).query))
        body = self.read_body()
        try:
            with ONE_AT_A_TIME:
                status, answer = 200, run(parameters, body)
        except Exception as error:  # noqa: BLE001 - each version has its own class
            status, answer = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, format: str, *args: object) -> None:
        pass


def main() -> None:
    # The engine would take standard input for the rows of an insert.
    parent = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    Path("port").write_text(f"{server.server_port}\n")
    os.read(parent, 1)
    os._exit(0)


if __name__ == "__main__":
    main()
