import io

import numpy as np
import pytest
from matplotlib._pylab_helpers import Gcf
from results import world
from results.world import made_up

import bayes_irl as birl

plots = birl.plots


def test_estimates_draws_each_interval_and_the_threshold():
    result = made_up([0, 1, 3], [1, np.inf, 5])
    (axes,) = plots.estimates(result, ["r2", "r1"]).axes
    edge = axes.get_xlim()[1]
    bars = [bar.tolist() for bar in axes.collections[0].get_segments()]
    assert bars == [[[3, 0], [5, 0]], [[1, 1], [edge, 1]]]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["r2", "r1"]
    lines = {line.get_marker(): line.get_xydata().tolist() for line in axes.lines}
    assert lines["o"] == [[4, 0], [1, 1]]
    assert lines[">"] == [[edge, 1]]
    assert lines["None"][0][0] == 2


@pytest.mark.parametrize("threshold", [0.5, 2, 4, 5.3])
def test_thresholds_shows_the_verdict_that_each_threshold_gives(threshold):
    ends = [0, 1, 3], [1, np.inf, 5]
    areas = plots.thresholds(made_up(*ends)).axes[0].collections
    shown = [
        verdict
        for row in range(3)
        for verdict, area in zip(["incompatible", "undecided", "compatible"], areas, strict=True)
        if area.get_paths()[0].contains_point((threshold, row))
    ]
    assert shown == made_up(*ends, threshold=threshold).table["verdict"].tolist()


def test_coverage_shows_the_logged_counts(screened):
    counts = world.frame().groupby(["action", "state"]).size().unstack().fillna(0)
    image = plots.coverage(screened).axes[0].images[-1].get_array()
    assert image.filled(0).tolist() == counts.to_numpy().tolist()


def test_losses_shows_the_costly_decisions(screened):
    (axes,) = plots.losses(screened, "=1+1").axes
    assert axes.get_yticklabels()[0].get_text() == r"$\nope$ → go"
    lost = 4 * (world.frame()["action"] == "go").mean()  # 1 for each "go" in 4 decisions
    assert sum(bar.get_width() for bar in axes.patches) == pytest.approx(lost, abs=0.1)
    assert "loses nothing" in plots.losses(screened, "零 θ").get_suptitle()


def test_grid_puts_each_reward_in_its_cell():
    c = [1, 2, 3, 4, 0.5, 9]
    result = made_up(c, c, {"a": [1, 1, 5, 5, 5, np.nan], "b": [7, 8, 7, 8, 8, np.nan]})
    assert plots.grid(result).axes[0].images[0].get_array().tolist() == [[1, 3], [2, 0.5]]
    assert plots.grid(result, x="b").axes[0].images[0].get_array().tolist() == [[1, 2], [3, 0.5]]
    with pytest.raises(birl.InputError, match="No parameter 'c'"):
        plots.grid(result, "c")


def test_checks_counts_the_passes(screened):
    bars, fit = plots.checks(screened).axes
    passes = [text.get_text() for text in bars.texts]
    assert sum(int(text.split()[0]) for text in passes) == screened.checks["passed"].sum()
    assert len(fit.collections[0].get_offsets()) == 1 + len(world.REWARDS)


def test_a_plot_that_a_result_cannot_give_says_so():
    result = made_up([0], [1])
    for plot in (plots.coverage, plots.grid, lambda result: plots.losses(result, "r0")):
        with pytest.raises(birl.InputError):
            plot(result)


def test_one_reward_is_picked_by_a_name_that_is_a_number():
    result = made_up([0, 1], [1, 2], names=[7, 8])
    assert [text.get_text() for text in plots.estimates(result, 8).axes[0].get_yticklabels()] == [
        "8"
    ]


def test_figures_stand_alone(screened):
    figures = Gcf.get_num_fig_managers()
    made = plots.estimates(screened, "=1+1")
    made.savefig(io.BytesIO(), format="pdf")
    assert made._repr_png_().startswith(b"\x89PNG")
    assert Gcf.get_num_fig_managers() == figures
