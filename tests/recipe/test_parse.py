"""Chains as text, as objects and in TOML."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnorm
from dnorm import steps
from dnorm.recipe.parse import parse_chain
from dnorm.recipe.plan import spell
from tests.fixtures.oracle import ORACLE

FRAME = pd.DataFrame({"a": [1.0, 2, 4], "b": [3.0, 1, 0], "k": [1, 1, 2]})


@pytest.mark.parametrize("text", ORACLE)
def test_a_step_prints_as_it_is_read(text):
    assert parse_chain(spell(parse_chain(text))) == parse_chain(text)


def test_text_and_objects_spell_the_same_chain():
    chain = (steps.winsorize(0.05, 0.9), steps.log1p(), steps.quantile("normal"))
    assert parse_chain(" winsorize(0.05, high=0.9)|log1p() |\nquantile(normal)") == chain
    assert parse_chain([steps.winsorize(np.float64(0.05), 0.9), steps.log1p, "quantile(output='normal')"]) == chain


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ("zscroe", "Did you mean 'zscore'"),
        ("", "Unknown step"),
        ("log |", "Unknown step"),
        ("zscore(1, 2)", "zscore(ddof=0)"),
        ("zscore(dof=1)", "zscore(ddof=0)"),
        ("zscore(ddof=1, ddof=0)", "Cannot read"),
        ("zscore(1", "Cannot read"),
        ("zscore(len('a'))", "Cannot read"),
        ("zscore().ddof", "Cannot read"),
        ("zscore(-1)", "negative"),
        ("zscore(True)", "finite number"),
        ("clip", "give low, high or both"),
        ("clip(2, 1)", "low must not be above high"),
        ("clip(1e999)", "finite number"),
        ("minmax(1, 1)", "low must be below high"),
        ("minmax(clip=1)", "True or False"),
        ("minmax(bounds=(2, 1))", "the lower first"),
        ("robust(25, 75)", "from 0 to 1"),
        ("winsorize(0.9, 0.1)", "the lower first"),
        ("sigmaclip(0)", "above 0"),
        ("log(1)", "above 1"),
        ("unitnorm(l3)", "'l1' or 'l2'"),
        ("quantile(knots=1)", "whole number"),
        ("quantile(flat)", "'uniform' or 'normal'"),
        ([], "from 1 to 32"),
        ({}, "empty"),
        (np.log, "not a step"),
        (None, "not a step"),
    ],
)
def test_a_bad_chain_says_what_is_wrong(chain, message):
    with pytest.raises(dnorm.RecipeError, match=re.escape(message)):
        dnorm.fit(FRAME, chain)


@settings(max_examples=150)
@given(
    st.sampled_from(dnorm.steps.__all__),
    st.lists(st.sampled_from([*"(),|-=[]{}'*.\0", "0", "1", "0.5", "1j", "None", "low", "bounds", "9" * 400])),
)
def test_any_text_is_a_chain_or_a_recipe_error(name, tokens):
    try:
        chain = parse_chain(f"{name}({''.join(tokens)})")
    except dnorm.RecipeError:
        return
    assert parse_chain(spell(chain)) == chain


def test_a_chain_takes_32_steps():
    assert len(dnorm.fit(FRAME, ["symlog"] * 32).fitted.columns["a"].steps) == 32
    for chain in (["symlog"] * 33, "symlog|" * 1_000_000 + "symlog"):
        with pytest.raises(dnorm.RecipeError, match="1 to 32 steps"):
            dnorm.fit(FRAME, chain)


def test_a_recipe_file_sets_chains_and_options_and_given_options_win(tmp_path):
    (path := tmp_path / "r.toml").write_text('default = "minmax"\nby = "k"\nsuffix = "_s"\n[columns]\nb = "robust"\n')
    model = dnorm.fit(FRAME, path, suffix="_z")
    assert model.columns == {"a": "minmax", "b": "robust"}
    assert list(model.transform(FRAME)) == ["a", "b", "k", "a_z", "b_z"]


@pytest.mark.parametrize("text", ["default = ", "", 'a = "zscore"', 'columns = "a"', '[columns]\na.b = "zscore"'])
def test_a_bad_recipe_file_is_named(tmp_path, text):
    (path := tmp_path / "r.toml").write_text(text)
    with pytest.raises(dnorm.RecipeError, match=r"r\.toml"):
        dnorm.fit(FRAME, str(path))
