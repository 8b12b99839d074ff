"""The pages in headless Chromium, and the user page's examples."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dnorm
from dnorm.cli import invoke
from tests.report.example import chromium, launched

NAME = "</h3><img src=x onerror=alert(1)>\"'$x$ {{ 7 }} [red]\x1b[31m " + "long" * 40
KEY = "</td><script>alert(2)</script>\x1b[2J"


@pytest.fixture(scope="module")
def browser():
    if not chromium():
        stop = pytest.fail if os.environ.get("DNORM_REQUIRE_SERVERS") == "1" else pytest.skip
        stop("chromium is not on PATH, and DNORM_CHROMIUM does not name it")
    with launched() as running:
        yield running


@pytest.fixture
def commands(table):
    odd = table.rename(columns={"fare": NAME}).replace({"store": {"a": KEY}})
    odd.to_parquet("odd.parquet")
    odd.replace({"store": {"b": KEY + "new"}}).to_parquet("new.parquet")
    return {
        "run": ["run", "odd.parquet", "out", "--by", "store"],
        "profile": ["profile", "odd.parquet", "--suggest", "r.toml"],
        "drift": ["drift", "out.dnorm.json", "new.parquet"],
    }


def test_names_stay_text_in_the_terminal(commands, capsys):
    assert [invoke(command) for command in commands.values()] == [0, 0, 3]
    text = capsys.readouterr().out
    assert "\x1b" not in text and "[red]\\x1b[31m" in text and "\\x1b[2Jnew" in text


def test_pages_fit_the_screen_keep_names_as_text_and_fetch_nothing(browser, commands):
    page, events = browser.new_page(), []
    page.on("request", lambda request: request.url.endswith(".html") or events.append(request.url))
    for event in ("dialog", "pageerror", "console"):
        page.on(event, lambda what: events.append(what))
    for name, command in commands.items():
        invoke([*command, "--report", f"{name}.html"])
        page.goto(Path(f"{name}.html").resolve().as_uri())
        assert NAME in page.locator("h3").all_text_contents()
        assert name == "profile" or "<script>alert(2)" in page.locator("body").text_content()
        assert page.locator("img").count() == 0
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 3000})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator("article .bars path").first.bounding_box()["width"] > 200
    assert not events


def test_a_thousand_columns_in_a_notebook_frame(browser):
    found = dnorm.profile(pd.DataFrame(np.random.default_rng(0).normal(size=(50, 1000))).add_prefix("x"))
    page, html = browser.new_page(), found._repr_html_()
    assert len(html) < 8e6
    page.set_content(html)
    frame = page.frames[1]
    frame.fill("input", "X77")
    assert frame.evaluate("document.querySelectorAll('article:not([hidden])').length") == 11
    frame.click("a[title=x500]")
    frame.wait_for_function("() => Math.abs(document.querySelector('#c501').getBoundingClientRect().top - 60) < 9")


def test_the_examples_run(tmp_path, monkeypatch):
    blocks = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/reports.md").read_text("utf-8"), re.S
    )
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks), {})
    assert {path.name for path in tmp_path.glob("*.html")} == {"profile.html", "run.html", "drift.html"}
