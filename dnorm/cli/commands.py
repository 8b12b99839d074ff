"""The commands and their arguments. What each does is imported only once it runs."""

from typing import Annotated

from cyclopts import App, Parameter

import dnorm
from dnorm.cli.flags import (
    OUTPUT,
    ClusterFlags,
    CommonFlags,
    CsvFlags,
    LimitFlags,
    OutputFlags,
    RecipeFlags,
    WriteFlags,
)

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
Report = Annotated[str | None, Parameter(help="Also write a page of charts.", metavar="FILE.html", group=OUTPUT)]
Overwrite = Annotated[bool, Parameter(help="Replace a file that is in the way.", group=OUTPUT)]


@app.command(sort_key=0)
def run(
    src: Source,
    dst: Target,
    /,
    *,
    model: Annotated[str | None, Parameter(help="Save the model here, not at DST.dnorm.json.", group=OUTPUT)] = None,
    report: Report = None,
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
        actions.run(src, dst, work, model, report, output, write, common, csv, cluster)


@app.command(sort_key=1)
def fit(
    src: Source,
    /,
    *,
    model: ModelOut,
    report: Report = None,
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
        actions.fit(src, model, work, report, write, common, csv, cluster)


@app.command(sort_key=2)
def apply(
    model: Saved,
    src: Source,
    dst: Target,
    /,
    *,
    inverse: Annotated[bool, Parameter(help="Go back to the original units.", group=OUTPUT)] = False,
    report: Report = None,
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
        actions.run(src, dst, work, None, report, output, write, common, csv, cluster)


@app.command(sort_key=3)
def show(model: Saved, /, *, common: CommonFlags = CommonFlags()) -> None:
    """Print what a saved model learned."""
    from dnorm.cli import actions

    actions.show(model, common)


@app.command(sort_key=4)
def profile(
    src: Source,
    /,
    *,
    column: Annotated[list[str] | None, Parameter(alias="-c", help="Only these names or globs. Repeatable.")] = None,
    exclude: Annotated[list[str] | None, Parameter(help="Not these names or globs. Repeatable.")] = None,
    report: Report = None,
    suggest: Annotated[str | None, Parameter(help="Also write a recipe.", metavar="FILE.toml", group=OUTPUT)] = None,
    overwrite: Overwrite = False,
    common: CommonFlags = CommonFlags(),
    csv: CsvFlags = CsvFlags(),
    cluster: ClusterFlags = ClusterFlags(),
) -> None:
    """Describe the numeric columns of SRC, and suggest a recipe."""
    from dnorm.cli import actions, looking

    with actions.session(common, cluster):
        looking.profile(src, column, exclude, report, suggest, overwrite, common, csv)


@app.command(sort_key=5)
def drift(
    model: Saved,
    src: Source,
    /,
    *,
    limits: LimitFlags = LimitFlags(),
    report: Report = None,
    overwrite: Overwrite = False,
    common: CommonFlags = CommonFlags(),
    csv: CsvFlags = CsvFlags(),
    cluster: ClusterFlags = ClusterFlags(),
) -> int:
    """Compare SRC with the data that a model was fitted on. Exits with 3 on drift."""
    from dnorm.cli import actions, looking

    with actions.session(common, cluster):
        return looking.drift(model, src, limits, report, overwrite, common, csv)


@app.command(sort_key=6)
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
