"""Real PostgreSQL and S3 servers on loopback, from `scripts/install-postgres` and `install-seaweedfs`."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import psycopg
from obstore.exceptions import BaseError
from obstore.store import S3Store

TOOLS = Path(__file__).parents[1] / ".tools"
START_SECONDS = 120


def program(package, name):
    path = TOOLS / package / "bin" / name
    assert path.exists(), f"{name} is not installed. Run scripts/install-{package}."
    return str(path)


def free_ports(count):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


class Server:
    """A child process with a folder of its own. As a context manager it starts, and leaves nothing behind."""

    stop_signal = signal.SIGKILL

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="comitia-server-"))
        self._process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def stop(self):
        """Stop abruptly, as in a crash. The data stays."""
        if process := self._process:
            self._process = None
            process.send_signal(self.stop_signal)
            process.wait()

    def restart(self):
        """Stop, and start again on the same data and port."""
        self.stop()
        self.start()

    def _launch(self, command, probe, not_yet, **options):
        if self._process:
            return None
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=self.folder, **options
            )
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                return probe()
            except not_yet as error:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-3000:]}") from error
                time.sleep(0.2)


class Postgres(Server):
    """PostgreSQL with a password. `url` is its first database's, and `new_database()` gives another's."""

    # An immediate shutdown: the next start recovers from the write-ahead log.
    stop_signal = signal.SIGQUIT

    def __init__(self, user="comitia", password="a-database-password"):
        super().__init__()
        self.user, self.password = user, password
        (self.port,) = free_ports(1)
        self.url = self._url_of("postgres")
        self._account = {}
        # PostgreSQL refuses to run as root.
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)

    def _url_of(self, database):
        return f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/{database}"

    def start(self):
        data = self.folder / "data"
        if not data.exists():
            (self.folder / "password").write_text(self.password)
            (self.folder / "password").chmod(0o644)
            options = ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--locale=C", "-N"]
            command = [program("postgres", "initdb"), f"--username={self.user}", *options, data]
            subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self._account)
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-N", "200"]
        self._launch(
            [program("postgres", "postgres"), "-D", data, *options],
            lambda: psycopg.connect(self.url, connect_timeout=5).close(),
            psycopg.OperationalError,
            **self._account,
        )

    def new_database(self, name=None):
        """Make an empty database, and return its URL."""
        name = name or f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url_of(name)


class S3(Server):
    """SeaweedFS with one bucket. `url` is for COMITIA_ARTIFACTS_URL, and `environment` has the rest."""

    def __init__(self, key="comitia", secret="an-s3-secret-key", bucket="comitia"):
        super().__init__()
        self._ports = free_ports(8)
        self.port = self._ports[0]
        self.bucket, self.url = bucket, f"s3://{bucket}"
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_ALLOW_HTTP": "true",
        }

    def start(self):
        parts = ("s3", "master", "volume", "filer")
        flags = [f"-{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        command = [program("seaweedfs", "weed"), "server", "-s3", f"-dir={self.folder}", "-ip=127.0.0.1"]
        command += ["-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=100", "-master.electionTimeout=1s"]
        command += [f"-s3.localSocket={self.folder}/s3", f"-filer.localSocket={self.folder}/filer"]
        command += [f"{flag}={port}" for flag, port in zip(flags, self._ports, strict=True)]
        self._launch(command, self._write_once, (OSError, BaseError), env=self.environment)

    def _write_once(self):
        urllib.request.urlopen(f"http://127.0.0.1:{self.port}/healthz", timeout=5).close()
        config = {name.lower(): value for name, value in self.environment.items() if "HTTP" not in name}
        # SeaweedFS makes a bucket when its administrator first writes to it.
        bucket = S3Store(
            self.bucket, config=config, client_options={"allow_http": True}, retry_config={"max_retries": 0}
        )
        bucket.put("ready", b"ready")
