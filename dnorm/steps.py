"""The steps as typed objects: `[steps.winsorize(0.01, 0.99), steps.zscore()]` is a chain."""

from dnorm.recipe.scaling import mad, maxabs, meannorm, minmax, robust, unitnorm, zscore
from dnorm.recipe.shaping import (
    boxcox,
    clip,
    log,
    log1p,
    quantile,
    sigmaclip,
    sigmoid,
    symlog,
    tanh,
    winsorize,
    yeojohnson,
)
from dnorm.recipe.step import Step

__all__ = [
    "Step",
    "boxcox",
    "clip",
    "log",
    "log1p",
    "mad",
    "maxabs",
    "meannorm",
    "minmax",
    "quantile",
    "robust",
    "sigmaclip",
    "sigmoid",
    "symlog",
    "tanh",
    "unitnorm",
    "winsorize",
    "yeojohnson",
    "zscore",
]
