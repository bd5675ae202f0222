import pytest
import torch
from sklearn.metrics import cohen_kappa_score
from sklearn.neighbors import NearestNeighbors
from torch.nn.functional import normalize, one_hot

from fieldfit._teacher import graph
from fieldfit._teacher.graph import Graph, cohen_kappa, find_originals


def originals(features):
    return find_originals(features, torch.ones(len(features), 2))


def test_neighbours_are_those_of_scikit_learn():
    features, new = normalize(torch.randn(700, 8)), normalize(torch.randn(300, 8))
    theirs, ours = (
        NearestNeighbors(n_neighbors=5, metric="cosine").fit(features),
        Graph(features, 5),
    )
    assert ours.links.indices.tolist() == theirs.kneighbors()[1].tolist()
    assert ours.links_from(new).indices.tolist() == theirs.kneighbors(new)[1].tolist()


def test_propagation_converges_to_the_closed_form(monkeypatch):
    monkeypatch.setattr(graph, "STEPS", 100)
    links, start = Graph(normalize(torch.randn(40, 4)), 3).mutual, torch.rand(40, 2)
    edges = torch.zeros(40, 40).scatter_(1, links.indices, links.weights)
    torch.testing.assert_close(edges, edges.T)
    expected = torch.linalg.solve((edges.sum(1) + 0.5).diag() - edges, 0.5 * start)
    torch.testing.assert_close(links.propagated(start, 2), expected)


def test_separation_is_whole_for_clusters_and_nothing_for_chance():
    truth = torch.arange(900) % 3
    found = Graph(normalize(one_hot(truth, 8) + 0.1 * torch.randn(900, 8)), 10)
    assert found.separation(truth) == pytest.approx(1)
    assert found.separation(truth[torch.randperm(900)]) == pytest.approx(0, abs=0.05)
    assert found.separation(0 * truth) == 0


def test_kappa_is_that_of_scikit_learn():
    one, noise = torch.randint(5, (2, 200))
    other = torch.where(noise < 3, one, noise)
    assert cohen_kappa(one, other) == pytest.approx(cohen_kappa_score(one, other))


def test_near_copies_point_to_their_first():
    first, distinct = torch.randint(300, (400,)), torch.randn(300, 32)
    copies = distinct[first] + 0.02 * torch.randn(400, 32)
    assert originals(torch.cat([distinct, copies])).tolist() == [*range(300), *first.tolist()]
    assert not originals(torch.ones(60, 32)).any()


@pytest.mark.parametrize("count", [10, 100, 1000])
def test_copies_are_found_however_many_they_are(count):
    distinct = torch.randn(30, 32)
    copies = distinct[4] + 0.05 * torch.randn(count, 32)
    assert originals(torch.cat([distinct, copies])).tolist() == [*range(30), *[4] * count]


def test_images_that_the_model_tells_apart_are_no_copies():
    features = torch.randn(3, 32).repeat(2, 1)
    said = one_hot(torch.tensor([0, 0, 0, 0, 1, 0])).float()
    assert find_originals(features, said).tolist() == [0, 1, 2, 0, 4, 2]


def test_beyond_the_sample_copies_are_sought_in_it_alone(monkeypatch):
    monkeypatch.setattr(graph, "most_fitted", lambda classes: 5)
    features = torch.randn(8, 32)[[*range(8), 2, 7]]
    assert originals(features).tolist() == [*range(8), 2, 9]
