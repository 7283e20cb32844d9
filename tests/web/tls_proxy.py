"""A proxy on loopback that ends TLS in front of a server, as a deployment's would."""

import asyncio
import ssl
import subprocess
import threading

# Chromium takes any name under `localhost` for loopback, and the server answers to it only as its public URL.
HOST = "comitia.localhost"


class TlsProxy:
    def __init__(self, folder, upstream_port):
        key, certificate = folder / "proxy.key", folder / "proxy.pem"
        files = ["-keyout", key, "-out", certificate, "-subj", f"/CN={HOST}"]
        curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        subprocess.run(["openssl", "req", "-x509", *curve, *files], check=True, capture_output=True)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate, key)
        self._upstream_port, self._loop = upstream_port, asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        listening = asyncio.start_server(self._forward, "127.0.0.1", 0, ssl=tls)
        self._server = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        self.url = f"https://{HOST}:{self._server.sockets[0].getsockname()[1]}"

    async def _forward(self, reader, writer):
        try:
            answers, upstream = await asyncio.open_connection("127.0.0.1", self._upstream_port)
        except OSError:
            writer.close()
            return
        await asyncio.gather(_pump(reader, upstream), _pump(answers, writer), return_exceptions=True)

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)


async def _pump(reader, writer):
    try:
        while data := await reader.read(65_536):
            writer.write(data)
    finally:
        writer.close()
