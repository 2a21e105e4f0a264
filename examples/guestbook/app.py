"""Keeps the lines that are POSTed to it, in SQLite on its volume."""

import os
import signal
import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LONGEST_LINE = 1000


def query(sql: str, *values: str) -> list[tuple[str]]:
    database = sqlite3.connect(os.environ["DATABASE"])
    try:
        with database:
            return database.execute(sql, values).fetchall()
    finally:
        database.close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        rows = [("ok",)] if self.path == "/health" else query("SELECT line FROM lines")
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write("".join(line + "\n" for line, in rows).encode())

    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        if not 0 < length <= LONGEST_LINE:
            return self.send_error(400, f"Send 1 to {LONGEST_LINE} bytes")
        query("INSERT INTO lines VALUES (?)", self.rfile.read(length).decode(errors="replace"))
        self.do_GET()


if sys.argv[1:] == ["check"]:
    print("This image has SQLite", sqlite3.sqlite_version)
else:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    query("CREATE TABLE IF NOT EXISTS lines (line TEXT)")
    ThreadingHTTPServer(("", int(os.environ["PORT"])), Handler).serve_forever()
