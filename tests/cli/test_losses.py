"""Slips that must cost nobody their data, their rows or their secrets."""

import os
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

import dnorm as library
from dnorm.cli import invoke


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("x\n1\n3\n")


@pytest.mark.parametrize("destination", ["", ".", "../work"])
def test_the_current_folder_is_never_replaced(destination, monkeypatch):
    Path("work").mkdir()
    Path("work/precious.csv").write_text("y\n1\n")
    monkeypatch.chdir("work")
    assert invoke(["run", "../in.csv", destination, "--overwrite"]) in (1, 2)
    assert os.listdir() == ["precious.csv"]


@pytest.mark.parametrize("url", ["s3://raw//c", "s3://raw/a/../c"])
def test_a_path_that_a_store_might_fold_is_refused(url):
    dummy = {"key": "dummy", "secret": "dummy", "endpoint_url": "http://127.0.0.1:1"}
    with pytest.raises(library.RecipeError, match="empty"):
        library.run("in.csv", url, storage_options={}, destination_options=dummy)


@pytest.mark.parametrize("name", [".env", "NOTES", ".git/HEAD", ".hidden/a.csv"])
def test_overwriting_output_without_endings_spares_other_files(name):
    Path("source").mkdir()
    Path("source/000000_0").write_text("x\n1\n3\n")
    library.run("source", "out")
    Path("out", name).parent.mkdir(exist_ok=True)
    Path("out", name).write_text("mine")
    with pytest.raises(library.OutputError, match="not data"):
        library.run("source", "out", overwrite=True)


def test_the_model_of_output_that_was_moved_away_is_kept():
    library.run("in.csv", "out", "minmax")
    Path("out").rename("moved")
    assert "is now at" in library.run("in.csv", "out").notes[-1]
    assert sorted(library.load(path).columns["x"] for path in Path().glob("out.dnorm*")) == ["minmax", "zscore"]


@pytest.mark.parametrize("name", ["out", "out.csv"])
def test_private_output_stays_private(name):
    library.run("in.csv", name)
    Path(name).chmod(0o700)
    library.run("in.csv", name, overwrite=True)
    assert Path(name).stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("stray", ["secret=HUSH", '{"secret": "HUSH"}', "https://me:HUSH@127.0.0.1/x"])
def test_a_stray_word_is_not_repeated_with_its_secret(stray, capsys):
    assert invoke(["run", "in.csv", "out", "--storage-options", "key=k", stray]) == 2
    assert "HUSH" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "cause"),
    [('name,x\n"tv 5\\"",1\n"radio",2\n"tv 7\\"",5\n"f",7\n', "backslash"), ("0,1,2\n10,20,30\n4,5,6\n", "--header")],
)
def test_text_that_would_be_misread_is_refused(text, cause):
    Path("in.csv").write_text(text)
    with pytest.raises(library.DataError, match=cause):
        library.run("in.csv", "out.parquet")


def test_backslashes_in_sound_cells_and_phone_numbers_stay():
    frame = pd.DataFrame({"path": ["a, c:\\", 'b \\"'], "phone": ["+4915112345", "+4915112346"], "x": [1, 3]})
    frame.to_csv("in.csv", index=False)
    library.run("in.csv", "out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == frame.assign(x=[-1.0, 1.0]).to_dict("list")


def test_files_without_a_header_must_be_equally_wide():
    Path("source").mkdir()
    Path("source/a.csv").write_text("1.5,2.5\n2.5,3.5\n")
    Path("source/b.csv").write_text("1.5,9.5,2.5\n2.5,8.5,3.5\n")
    with pytest.raises(library.DataError, match=r"a\.csv has 2 columns"):
        library.run("source", "out")


def test_a_duration_keeps_its_unit_in_csv():
    frame = pd.DataFrame({"took": pd.to_timedelta([1, None], "s"), "x": [1, 3]})
    frame.to_parquet("in.parquet")
    library.run("in.parquet", "out.csv")
    assert pd.to_timedelta(pd.read_csv("out.csv").took).tolist() == frame.took.tolist()
