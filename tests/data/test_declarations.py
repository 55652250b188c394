"""`cluster=` and `endings=`, and that what they declare survives each operation on logs."""

import numpy as np
import pandas as pd
import pytest

import bayes_irl as birl
from bayes_irl.data.counts import space_of
from bayes_irl.data.labels import unite
from bayes_irl.data.log import concatenate, episode_clusters, take

ROWS = pd.DataFrame({
    "episode": [1, 1, 2, 3, 3],
    "person": ["ann", "ann", "bo", "ann", "ann"],
    "state": ["b", "d", "b", "d", "e"],
    "action": [0, 1, 1, 0, None],
})  # fmt: skip


def read(rows=ROWS, **options):
    return birl.read_log(rows, terminated=False, **options)


def test_clusters_are_kept():
    alone, log = read(), read(cluster="person")
    other = read(ROWS.replace({"bo": "cy", "b": "a"}), cluster="person")
    assert episode_clusters(alone).tolist() == [0, 1, 2]
    assert episode_clusters(take(log, log.stage == 0)).tolist() == [0, 1, 0]
    assert episode_clusters(concatenate(*unite(log, other))).tolist() == [0, 1, 0, 0, 2, 0]
    assert episode_clusters(concatenate(log, alone)).tolist() == [0, 1, 0, 2, 3, 4]
    assert episode_clusters(concatenate(alone, alone)).tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(("person", "message"), [("bo", "row 1: the cluster"), (None, "row 1: pe")])
def test_an_episode_has_one_cluster(person, message):
    with pytest.raises(birl.InputError, match=message):
        read(ROWS.assign(person=["ann", person, "bo", "ann", "ann"]), cluster="person")


def test_an_ending_that_the_log_never_shows_is_kept():
    log = read(endings="c")
    assert log.states.tolist() == ["b", "c", "d", "e"]
    pd.testing.assert_frame_equal(log.to_frame(), read().to_frame())
    other, log = unite(read(ROWS.replace({"b": "a"})), log)
    for space in (space_of(other, log), space_of(take(concatenate(other, log), np.ones(8, bool)))):
        assert space.states[space.endings].tolist() == ["c"]
        assert space.states[~space.goes_on].tolist() == ["c"]


def test_arriving_in_a_declared_ending_ends_the_process():
    assert read(endings=["e"]).terminated.tolist() == [False, False, False, True]
    assert "may also go on there (row 1 and 1 more)" in read(endings=["d"]).notes[-1]
    with pytest.raises(birl.InputError, match="'c', which is not among the declared"):
        read(endings=["c"], states=["b", "d", "e"])
