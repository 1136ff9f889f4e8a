"""A private PostgreSQL on loopback, which asks for a password."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.harness.system import find_free_port, find_program

PASSWORD = "s3cret-word"


class Postgresql:
    def __init__(self):
        self.directory, self.port = Path(tempfile.mkdtemp(prefix="postgresql-")), find_free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._database_count = 0
        if self._user:
            shutil.chown(self.directory, self._user)
        (self.directory / "password").write_text(PASSWORD)
        self._run_program("initdb", "-U", "filter", "--pwfile=password", "--auth=scram-sha-256", "--no-sync")

    def __enter__(self):
        self.start_server()
        return self

    def __exit__(self, *_):
        self.stop_server()
        shutil.rmtree(self.directory)

    def start_server(self):
        self._run_program("pg_ctl", "start", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {self.port} -k '' -F")

    def stop_server(self):
        if (self.directory / "data/postmaster.pid").exists():
            self._run_program("pg_ctl", "stop", "-w", "-m", "immediate")

    def create_database(self):
        self._database_count += 1
        server = f"postgresql://filter:{PASSWORD}@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE mail{self._database_count}")
        return f"{server}/mail{self._database_count}"

    def _run_program(self, program, *arguments):
        command = [find_program(program), "-D", "data", *arguments]
        result = subprocess.run(command, cwd=self.directory, user=self._user, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
