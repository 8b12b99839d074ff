"""The commands and their arguments. What each does is imported only once it runs."""

from typing import Annotated

from typer import Argument, Exit, Option, Typer, echo

import dnorm
from dnorm.cli.flags import (
    ClusterFlags,
    CommonFlags,
    CsvFlags,
    OutputFlags,
    RecipeFlags,
    WriteFlags,
    flag,
    grouped,
)

app = Typer(
    help="Normalize the numeric columns of tables larger than memory, exactly.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Source = Annotated[str, Argument(metavar="SRC", help="Parquet or CSV: a file, a folder, a glob or a URL.")]
Target = Annotated[str, Argument(metavar="DST", help="One file if it ends in .parquet, .csv or .tsv; else a folder.")]
Saved = Annotated[str, Argument(metavar="MODEL", help="A saved model.")]
ModelOut = Annotated[str, flag("Where to save the model.", "-o", "--output", panel="Output", metavar="MODEL")]


def _version(wanted: bool) -> None:
    if wanted:
        echo(f"dnorm {dnorm.__version__}")
        raise Exit


@app.callback()
def _main(
    version: Annotated[bool, Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
@grouped
def run(
    source: Source,
    destination: Target,
    *,
    model: Annotated[
        str | None,
        flag("Save the model here, not at DST.dnorm.json.", "--model", panel="Output", metavar="PATH"),
    ] = None,
    recipe: RecipeFlags,
    output: OutputFlags,
    write: WriteFlags,
    common: CommonFlags,
    csv: CsvFlags,
    cluster: ClusterFlags,
) -> None:
    """Fit a recipe on SRC, and write the normalized table to DST."""
    from dnorm.cli import actions

    with actions.session(common, cluster):
        work = actions.recipe_of(recipe, common)
        actions.run(source, destination, work, model, output, write, common, csv, cluster)


@app.command()
@grouped
def fit(
    source: Source,
    *,
    model: ModelOut,
    recipe: RecipeFlags,
    write: WriteFlags,
    common: CommonFlags,
    csv: CsvFlags,
    cluster: ClusterFlags,
) -> None:
    """Fit a recipe on SRC, and save the model."""
    from dnorm.cli import actions

    with actions.session(common, cluster):
        actions.fit(source, model, recipe, write, common, csv, cluster)


@app.command()
@grouped
def apply(
    model: Saved,
    source: Source,
    destination: Target,
    *,
    inverse: Annotated[bool, Option("--inverse", help="Go back to the original units.")] = False,
    output: OutputFlags,
    write: WriteFlags,
    common: CommonFlags,
    csv: CsvFlags,
    cluster: ClusterFlags,
) -> None:
    """Normalize SRC with a saved model, and write it to DST."""
    from dnorm.cli import actions

    with actions.session(common, cluster):
        work = actions.transform_of(model, inverse, common)
        actions.run(source, destination, work, None, output, write, common, csv, cluster)


@app.command()
@grouped
def show(model: Saved, *, common: CommonFlags) -> None:
    """Print what a saved model learned."""
    from dnorm.cli import actions

    with actions.session(common):
        actions.show(model, common)


@app.command()
@grouped
def merge(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Models of one recipe, fitted on different rows.")],
    *,
    model: ModelOut,
    write: WriteFlags,
    common: CommonFlags,
) -> None:
    """Merge models into the one that a fit on all their rows would give."""
    from dnorm.cli import actions

    with actions.session(common):
        actions.merge(models, model, write, common)
