"""The commands, and their options."""

import functools
import itertools
import os
import pkgutil
import reprlib
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import click
import numpy as np

from feedline import __version__
from feedline.base.errors import Error
from feedline.cli import dataset_folders
from feedline.cli.sources import CONVERTIBLE, FORMATS, InputFiles, blocks_of, progress_bar
from feedline.data import nest
from feedline.data.block import raise_failures
from feedline.data.ragged import Ragged
from feedline.data.spec import dtype_name
from feedline.dataset import Dataset

_MAX_REPORTED = 20
_MAX_ITEMS = 6
_PRINTER = reprlib.Repr()
_PRINTER.maxstring = _PRINTER.maxother = 60
_OWN_OPTIONS = ("rows", "output", "to", "formulas")
"""The options that a command takes itself. All others go to its reader."""
_TYPES = {"int": int, "float": float, "bool": bool, "str": str, "bytes": bytes}


def _names(context: Any, parameter: Any, value: str | None) -> list[str] | None:
    return None if value is None else [name.strip() for name in value.split(",")]


def _types(context: Any, parameter: Any, values: tuple[str, ...]) -> dict[str, Any] | None:
    if not all("=" in value for value in values):
        raise click.BadParameter("expected NAME=TYPE")
    pairs = (value.rsplit("=", 1) for value in values)
    return {name: _TYPES.get(kind, kind) for name, kind in pairs} or None


def _delimiter(context: Any, parameter: Any, value: str | None) -> str | None:
    return "\t" if value in ("tab", r"\t") else value


_READING = [
    click.option("--format", "kind", type=click.Choice(FORMATS), help="Recognised unless given."),
    click.option("--columns", callback=_names, metavar="A,B", help="Read only these."),
    click.option("--split", help="TFDS and Hugging Face: such as test. train unless given."),
    click.option(
        "--column-types",
        callback=_types,
        multiple=True,
        metavar="NAME=TYPE",
        help="Such as id=str or day=%d/%m/%Y. May be repeated.",
    ),
    click.option("--encoding", help="Of text. UTF-8 unless given."),
    click.option("--field-delim", callback=_delimiter, help="CSV: one character, or 'tab'."),
    click.option("--header/--no-header", default=None, help="CSV: whether a row holds names."),
    click.option("--column-names", callback=_names, metavar="A,B", help="CSV: of all columns."),
    click.option("--skip", type=int, help="CSV: lines to pass over at the top."),
    click.option("--decimal", type=click.Choice([".", ","]), help="CSV: the decimal mark."),
    click.option("--na-value", help="CSV: a further spelling of a gap."),
]


def _reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Add the reading options to a command, pass it `InputFiles`, and print errors as one line."""

    @functools.wraps(command)
    def run(files: tuple[str, ...], kind: str | None, **options: Any) -> None:
        own = {name: options.pop(name) for name in _OWN_OPTIONS if name in options}
        with warnings.catch_warnings():
            warnings.simplefilter("default")
            warnings.showwarning = _show_warning
            try:
                command(InputFiles(files, kind, options), **own)
            except BrokenPipeError:
                raise  # As when piped to `head`. Click ends quietly.
            except (Error, OSError, ModuleNotFoundError) as error:
                raise click.ClickException(_one_line(error)) from None

    for option in reversed(_READING):
        run = option(run)
    return click.argument("files", nargs=-1, required=True)(run)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="feedline")
def main() -> None:
    """Look at, check and convert data files, profile pipelines, and compile kernels.

    FILES are paths, patterns, folders or URLs.
    """


@main.command()
@_reads_files
@click.option(
    "-n", "--rows", type=click.IntRange(0), default=5, show_default=True, help="How many to show."
)
def peek(source: InputFiles, rows: int) -> None:
    """Show the inferred schema and the first rows."""
    dataset = source.parsed()
    specs, structure = nest.flatten(dataset.element_spec)
    paths = [".".join(map(str, route)) or "record" for route in structure.routes()]
    width = max(map(len, paths), default=0)
    click.echo(f"{source.kind}, {source.extent}")
    for path, spec in zip(paths, specs, strict=True):
        shape = str(list(spec.shape)).replace("None", "?") if spec and spec.shape else ""
        kind = "None" if spec is None else dtype_name(spec.dtype) + shape
        click.echo(f"  {path:{width}}  {kind}")
    with dataset.iterator() as elements:
        for element in itertools.islice(elements, rows):
            click.echo(nest.map_leaves(_Brief, element))


@main.command()
@_reads_files
def count(source: InputFiles) -> None:
    """Print the number of records."""
    records = source.records()
    if source.kind in ("parquet", "saved", *dataset_folders.READERS):
        click.echo(records.count())
        return
    with progress_bar("Counting") as bar:
        total = sum(map(len, raise_failures(blocks_of(records, bar))))
    click.echo(total)


@main.command()
@_reads_files
def verify(source: InputFiles) -> None:
    """Read everything, and count the bad records.

    Those are damaged or do not fit. The first 20 are listed, and the exit status is then 1.
    """
    good = bad = 0
    with progress_bar("Verifying") as bar:
        for block in blocks_of(source.records(), bar):
            failures = block.failures()
            for failure in failures[: max(0, _MAX_REPORTED - bad)]:
                with bar.external_write_mode():
                    click.echo(_one_line(failure.error), err=True)
            good, bad = good + len(block) - len(failures), bad + len(failures)
    if bad:
        raise click.ClickException(f"{bad:,} problem(s), and {good:,} good records.")
    click.echo(f"OK: {good:,} records in {source.extent}.")


@main.command()
@_reads_files
@click.option("--keep-empty-rows/--no-keep-empty-rows", default=None, help="CSV: as the reader's.")
@click.option("--use-quote-delim/--no-use-quote-delim", default=None, help="CSV: as the reader's.")
@click.option("--max-record-bytes", type=int, help="TFRecord and tar: as the reader's.")
def index(source: InputFiles) -> None:
    """Write an index beside each file, as a hidden file.

    Readers use it for count(), look-ups, global_shuffle and skip, also in a copy of the folder.

    Pass the reader's arguments that decide what a record is. For CSV those are --field-delim,
    --header, --skip, --use-quote-delim and --keep-empty-rows, but not types or selected columns. A
    reader with record_defaults keeps empty rows, and has no header unless told. TFRecord and tar
    need --max-record-bytes if a record is past 1 GiB.
    """
    from feedline.cli.indexing import write_indexes  # It brings in Arrow.

    total = 0
    with progress_bar("Indexing") as bar:
        for records in write_indexes(source):
            bar.update(records)
            total += records
    click.echo(f"Indexed {total:,} records in {len(source.files)} file(s).")


@main.command()
@_reads_files
@click.argument("output")
@click.option("--to", type=click.Choice(CONVERTIBLE), help="By OUTPUT's extension unless given.")
@click.option(
    "--formulas",
    type=click.Choice(["keep", "escape"]),
    help="CSV: write text that a spreadsheet would run as it is, or after an apostrophe. "
    "Such text is an error unless this is given.",
)
def convert(source: InputFiles, output: str, to: str | None, formulas: str | None) -> None:
    """Convert among CSV, JSON Lines, Parquet and TFRecord.

    OUTPUT is replaced only once it is complete. It is compressed if its name ends in .gz.

    Lists of objects go from JSON Lines to JSON Lines as they are. Parquet holds them if each key
    has one type, and gives every object all the keys. CSV and TFRecord can't hold them. The images
    of a dataset's folder stay their files' bytes.
    """
    from feedline.cli import folder_tables, tables, writers  # Slow to import, and only needed here.

    def read(target: str) -> Iterator[Any]:
        if source.kind in dataset_folders.READERS:
            return folder_tables.read(source, bar)
        return tables.read(source, bar, target)

    with progress_bar("Converting") as bar:
        total = writers.write(output, to, read, formulas)
    click.echo(f"Wrote {total:,} records to {output}.")


@main.command()
@click.argument("target", metavar="MODULE:FUNCTION")
@click.option("--steps", type=click.IntRange(1), help="How many elements. One pass unless given.")
@click.option("--html", type=click.Path(dir_okay=False), help="Also write the report as a page.")
def profile(target: str, steps: int | None, html: str | None) -> None:
    """Time each stage of a pipeline, and name the bottleneck.

    MODULE is a module's name or the path of a .py file. FUNCTION takes no arguments and returns a
    dataset, or is a dataset itself.
    """
    sys.path.insert(0, os.getcwd())
    module, _, name = target.rpartition(":")
    if module.endswith(".py"):
        sys.path.insert(0, os.path.dirname(os.path.abspath(module)))
        module = os.path.basename(module).removesuffix(".py")
    try:
        found = pkgutil.resolve_name(f"{module}:{name}")
    except (ImportError, AttributeError, ValueError) as error:
        raise click.BadParameter(f"{target}: {error}.", param_hint="MODULE:FUNCTION") from None
    if not isinstance(dataset := found() if callable(found) else found, Dataset):
        raise click.ClickException(f"Expected {target} to give a dataset, not {dataset!r:.80}.")
    click.echo(report := dataset.profile(steps))
    if html is not None:
        with click.open_file(html, "w", "utf-8", lazy=True) as file:
            file.write(report.to_html())


@main.command("compile")
def compile_kernels() -> None:
    """Compile every kernel into the cache, as for a container image.

    They suit this machine's processor. For any recent x86 processor, set NUMBA_CPU_NAME=x86-64-v3
    and NUMBA_CPU_FEATURES="", both now and when the jobs run.

    NUMBA_CPU_NAME=generic suits any processor of this architecture. Both settings apply to your own
    Numba code too.

    The kernels of your own maps and loops are not included. To add them, run the job for a few
    seconds with FEEDLINE_WAIT_FOR_KERNELS=1, which compiles each kernel at once and starts no child
    process.

    The folder may be read-only when jobs run. A kernel that is missing or damaged is then compiled
    in each process. Kernels serve only the same versions of feedline's kernels, Python, NumPy and
    Numba. Nothing is removed, so delete the folder after upgrades to get the space back.
    """
    from feedline.cli.compiling import compile_all  # It loads Numba.

    click.echo(compile_all())


class _Brief:
    """Shows a leaf in a few dozen characters."""

    def __init__(self, leaf: Any):
        self._leaf = leaf

    def __repr__(self) -> str:
        if type(self._leaf) is dict:  # In a list. `reprlib` would sort its keys.
            return str(nest.map_leaves(_Brief, self._leaf))
        if not isinstance(self._leaf, np.ndarray | np.generic | Ragged | list):
            return _PRINTER.repr(self._leaf)
        if isinstance(self._leaf, np.generic):
            return str(self._leaf)
        items = [_Brief(item) for item in itertools.islice(self._leaf, _MAX_ITEMS)]
        return str(items) if len(self._leaf) <= _MAX_ITEMS else f"{str(items)[:-1]}, ...]"


def _one_line(message: object) -> str:
    return " ".join(str(message).splitlines())


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {_one_line(message)}", err=True)
