"""The commands and their arguments. What each does is imported only once it runs."""

from typing import Annotated

from cyclopts import App, Parameter

import dnorm
from dnorm.cli.flags import OUTPUT, ClusterFlags, CommonFlags, CsvFlags, OutputFlags, RecipeFlags, WriteFlags

app = App(
    name="dnorm",
    help="Normalize the numeric columns of tables larger than memory, exactly.",
    help_format="plaintext",
    version=f"dnorm {dnorm.__version__}",
    default_parameter=Parameter(negative=(), show_default=False, json_dict=False, json_list=False),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)

Source = Annotated[str, Parameter(help="Parquet or CSV: a file, a folder, a glob or a URL.")]
Target = Annotated[str, Parameter(help="One file if it ends in .parquet, .csv or .tsv, and else a folder.")]
Saved = Annotated[str, Parameter(help="A saved model.")]
ModelOut = Annotated[str, Parameter(name=["--output", "-o"], help="Where to save the model.", group=OUTPUT)]


@app.command(sort_key=0)
def run(
    src: Source,
    dst: Target,
    /,
    *,
    model: Annotated[str | None, Parameter(help="Save the model here, not at DST.dnorm.json.", group=OUTPUT)] = None,
    recipe: RecipeFlags = RecipeFlags(),
    output: OutputFlags = OutputFlags(),
    write: WriteFlags = WriteFlags(),
    common: CommonFlags = CommonFlags(),
    csv: CsvFlags = CsvFlags(),
    cluster: ClusterFlags = ClusterFlags(),
) -> None:
    """Fit a recipe on SRC, and write the normalized table to DST."""
    from dnorm.cli import actions

    work = actions.recipe_of(recipe, common)
    with actions.session(common, cluster):
        actions.run(src, dst, work, model, output, write, common, csv, cluster)


@app.command(sort_key=1)
def fit(
    src: Source,
    /,
    *,
    model: ModelOut,
    recipe: RecipeFlags = RecipeFlags(),
    write: WriteFlags = WriteFlags(),
    common: CommonFlags = CommonFlags(),
    csv: CsvFlags = CsvFlags(),
    cluster: ClusterFlags = ClusterFlags(),
) -> None:
    """Fit a recipe on SRC, and save the model."""
    from dnorm.cli import actions

    work = actions.recipe_of(recipe, common)
    with actions.session(common, cluster):
        actions.fit(src, model, work, write, common, csv, cluster)


@app.command(sort_key=2)
def apply(
    model: Saved,
    src: Source,
    dst: Target,
    /,
    *,
    inverse: Annotated[bool, Parameter(help="Go back to the original units.", group=OUTPUT)] = False,
    output: OutputFlags = OutputFlags(),
    write: WriteFlags = WriteFlags(),
    common: CommonFlags = CommonFlags(),
    csv: CsvFlags = CsvFlags(),
    cluster: ClusterFlags = ClusterFlags(),
) -> None:
    """Normalize SRC with a saved model, and write it to DST."""
    from dnorm.cli import actions

    work = actions.transform_of(model, inverse, common)
    with actions.session(common, cluster):
        actions.run(src, dst, work, None, output, write, common, csv, cluster)


@app.command(sort_key=3)
def show(model: Saved, /, *, common: CommonFlags = CommonFlags()) -> None:
    """Print what a saved model learned."""
    from dnorm.cli import actions

    actions.show(model, common)


@app.command(sort_key=4)
def merge(
    models: Annotated[list[str], Parameter(help="Saved models of one recipe, fitted on different rows.")],
    /,
    *,
    model: ModelOut,
    write: WriteFlags = WriteFlags(),
    common: CommonFlags = CommonFlags(),
) -> None:
    """Merge models into the one that a fit on all their rows would give."""
    from dnorm.cli import actions

    actions.merge(models, model, write, common)
