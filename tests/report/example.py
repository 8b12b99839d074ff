"""Generated trips, and the picture of their report: python -m tests.report.example docs/report.png"""

import os
import shutil
import sys
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

import dnorm

FLAGS = ["gpu", "quic", "background-networking", "component-update", "sync"]
RECIPE = {"fare": "log | zscore", "temperature": "winsorize | zscore", "minutes": "zscore", "battery": "minmax"}


def trips(rows=20_000, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "trip_id": np.arange(rows),
            "store": rng.choice(list("abcd"), rows),
            "fare": np.where(rng.random(rows) < 0.03, np.nan, rng.lognormal(2.6, 0.8, rows).round(2)),
            "temperature": np.where(rng.random(rows) < 0.004, -999, rng.normal(21, 4, rows)),
            "minutes": rng.normal(140, 25, rows),
            "battery": rng.uniform(5, 100, rows),
        }
    )


def chromium():
    return os.environ.get("DNORM_CHROMIUM") or shutil.which("chromium")


@contextmanager
def launched():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        flags = ["--no-first-run", *(f"--disable-{flag}" for flag in FLAGS)]
        yield (browser := driver.chromium.launch(executable_path=chromium(), args=flags))
        browser.close()


def picture(path):
    from PIL import Image

    with tempfile.TemporaryDirectory() as folder, chdir(folder), launched() as browser:
        trips(1_000_000).to_parquet("trips.parquet")
        dnorm.run("trips.parquet", "clean", RECIPE, report="report.html")
        page = browser.new_page(viewport={"width": 960, "height": 1000})
        page.set_content(Path("report.html").read_text("utf-8").replace(f"{os.getcwd()}/", ""))
        page.screenshot(path="report.png")
        Image.open("report.png").quantize(method=Image.Quantize.FASTOCTREE).save(path, optimize=True)


if __name__ == "__main__":
    picture(Path(sys.argv[1]).resolve())
