"""The report of an inference: one HTML page with no script, which asks the network for nothing."""

import os
from collections.abc import Mapping

from bayes_irl.results import estimation_plots as plots
from bayes_irl.results.estimation import Estimation, WhatIf, what_if_blocks
from bayes_irl.results.rendering import image, render


def report(
    estimation: Estimation, what_ifs: Mapping[str, WhatIf], path: str | os.PathLike[str] | None
) -> str:
    checks = estimation.checks
    return render(
        "estimation.html",
        path,
        estimation=estimation,
        table=estimation.cells(estimation.table),
        groups=None if estimation.groups is None else estimation.cells(estimation.groups),
        failed=checks.loc[~checks["passed"], "check"].tolist(),
        checks=estimation.check_cells(),
        parameters_plot=estimation.sampled and image(plots.parameters(estimation)),
        choices_plot=image(plots.choices(estimation)),
        what_ifs=[
            (name, *what_if_blocks(found), image(plots.what_if(found)))
            for name, found in what_ifs.items()
        ],
    )
