import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from results import world
from results.world import made_up

import bayes_irl as birl
from bayes_irl.results import text


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.links, self.texts = html, set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())

    def drawn_texts(self):
        images = [link.split(",")[1] for link in self.links if link.startswith("data:image/svg")]
        drawings = [ElementTree.fromstring(base64.b64decode(image)) for image in images]
        return {text for drawing in drawings for text in drawing.itertext()}


@pytest.fixture(scope="module")
def page(screened, tmp_path_factory):
    """Made from a saved result, and read back from its file."""
    folder = tmp_path_factory.mktemp("page")
    screened.save(folder / "result.nc")
    html = birl.load(folder / "result.nc").report(folder / "result.html")
    assert (folder / "result.html").read_text(encoding="utf-8") == html
    return Page(html)


def test_the_page_opens_with_the_answer_and_counts_no_trivial_reward_as_a_fit(page):
    answer = "Of 3 rewards, 1 fits the expert's decisions, 1 is ruled out and 1 cannot be tested."
    opening = [text for text in page.texts[page.texts.index(answer) + 1 :] if text][2:]
    assert opening[:3] == [answer, "compatible", r"$\frac$ <b>"]


def test_the_page_says_how_it_was_made(page):
    assert page.texts[page.texts.index("seed") + 1] == "0"
    assert f"bayes_irl {birl.__version__}" in page.html
    assert set(world.REWARDS.values()) <= set(page.texts)


def test_users_text_stays_text(page):
    """In the plots too, so the browser sets the East Asian letters."""
    assert "script" not in page.tags
    assert set(world.REWARDS) <= set(page.texts)
    assert {*world.REWARDS, *world.STATES, *world.ACTIONS} <= page.drawn_texts()


def test_the_page_refers_to_nothing_outside_itself(page):
    assert len(page.links) > 5
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert "url(" not in page.html
    assert "@import" not in page.html


def test_many_rewards_with_infinite_bounds_and_no_states():
    lower = np.linspace(0, 50, 200)
    a, b = np.divmod(np.arange(200), 10)
    page = Page(made_up(lower, np.where(b == 3, np.inf, lower + 1), {"a": a, "b": b}).report())
    assert {f"r{i}" for i in range(200)} | {"inf", "Over the parameters"} <= set(page.texts)
    assert {"What the logs cover", "nan"}.isdisjoint(page.texts)
    assert "no upper bound" in page.drawn_texts()


@pytest.mark.parametrize(
    ("c", "words"), [(0, "fits the expert's decisions"), (np.inf, "ruled out")]
)
def test_one_reward_at_threshold_zero(c, words):
    page = Page(made_up([c], [c], threshold=0).report())
    assert any(text.startswith("The reward") and words in text for text in page.texts)


def test_one_verdict_for_all():
    assert text.answer(made_up([0] * 3, [5] * 3)) == "All 3 rewards are undecided."


def test_the_words_follow_the_settings():
    result = made_up([0], [1], suboptimality=(0, 0.5), scale="relative", uncovered="forbid")
    assert "within 2 on the relative scale of its allowed" in text.findings(result)[0].meaning
    assert "allowed range, 0 to 0.5" in text.definition(result.settings)
    assert "keep to logged actions" in " ".join(text.assumptions(result.settings))
