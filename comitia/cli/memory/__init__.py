"""The `comitia memory` commands."""

import typer

from comitia.cli.memory import adding, documents, searching

app = typer.Typer(help="Store documents for agents to recall, and search them.", no_args_is_help=True)
app.command()(adding.add)
app.command()(adding.ingest)
app.command()(searching.search)
app.command("list")(documents.list_contents)
app.command()(documents.show)
app.command()(documents.replace)
app.command()(documents.forget)
app.command()(adding.reindex)
app.command()(searching.graph)
