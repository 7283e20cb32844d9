import contextlib
import itertools
import socket
import subprocess
import warnings
import zipfile
from pathlib import Path

import pytest

from comitia.memory import Memory, MemorySettings

ROOT = Path(__file__).parents[2]
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


@pytest.fixture(autouse=True)
def memory_environment(monkeypatch, tmp_path):
    for name in ("QDRANT_URL", "QDRANT_API_KEY", "NEO4J_URI", "NEO4J_USER", "NEO4J_PASSWORD"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COMITIA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("COMITIA_EMBEDDER", EMBEDDER)
    monkeypatch.setenv("COMITIA_RERANKER", RERANKER)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def memory():
    with Memory() as memory:
        yield memory


@pytest.fixture(params=["edge", "client"])
def open_memory(request, monkeypatch, tmp_path):
    """Opens the same store again and again: on Qdrant Edge, then on qdrant-client's local mode."""
    homes = itertools.repeat(None)
    if request.param == "client":
        from qdrant_client import QdrantClient

        from comitia.memory.indexes import qdrant

        monkeypatch.setenv("QDRANT_URL", "local")
        monkeypatch.setattr(qdrant, "QdrantClient", lambda **_: QdrantClient(path=str(tmp_path / "qdrant")))
        warnings.filterwarnings("ignore", "Payload indexes have no effect")
        # Machines that share a server share no disk.
        homes = (tmp_path / f"machine-{number}" for number in itertools.count())
    with contextlib.ExitStack() as opened:
        yield lambda **options: opened.enter_context(Memory(next(homes), **options))


@pytest.fixture
def any_memory(open_memory):
    return open_memory()


@pytest.fixture(scope="session")
def neo4j_uri(tmp_path_factory):
    subprocess.run([ROOT / "scripts" / "install-neo4j"], check=True)
    command = [ROOT / ".tools" / "neo4j" / "serve", tmp_path_factory.mktemp("neo4j")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line.strip() for line in server.stdout if line.startswith("bolt://"))
        finally:
            server.kill()


@pytest.fixture(params=["sqlite", "neo4j"])
def graph_memory(request):
    uri = request.getfixturevalue("neo4j_uri") if request.param == "neo4j" else None
    with Memory(settings=MemorySettings(neo4j_uri=uri)) as memory:
        yield memory
        for namespace in memory.namespaces():
            memory.clear(namespace.name)


@pytest.fixture
def dead_port():
    """A port of our own on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def found():
    """Returns the documents of a search's hits, without the reranker."""

    def search(memory, query, namespace="default", legs=("lexical", "dense", "graph"), **options):
        return [
            hit.document for hit in memory.search(query, namespace, legs=legs, rerank=False, **options).hits
        ]

    return search


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def write_docx(tmp_path):
    def write_docx(name, heading, paragraph):
        body = (
            '<w:document xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"><w:body>'
            f'<w:p><w:pPr><w:pStyle w:val="Heading1"/></w:pPr><w:r><w:t>{heading}</w:t></w:r></w:p>'
            f"<w:p><w:r><w:t>{paragraph}</w:t></w:r></w:p></w:body></w:document>"
        )
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("word/document.xml", body)

    return write_docx


@pytest.fixture
def write_pdf(tmp_path):
    def write_pdf(name, text, password=None):
        from pypdf import PdfWriter
        from pypdf.generic import ContentStream, DictionaryObject, NameObject

        def dictionary(**entries):
            return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

        writer = PdfWriter()
        page = writer.add_blank_page(600, 800)
        font = dictionary(
            Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica")
        )
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F1=font))
        content = ContentStream(None, writer)
        content.set_data(f"BT /F1 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
        if password:
            writer.encrypt(password)
        writer.write(tmp_path / name)

    return write_pdf
