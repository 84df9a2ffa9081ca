"""POST /v1/rank, and the routes under /v1/catalogs."""

import pytest

from tests.server.serving import HELLO

RANK, CATALOGS = "/v1/rank", "/v1/catalogs"
LABELS = ["sport", "sports car", "cooking"]


@pytest.mark.parametrize("options", [{}, {"length_penalty": 1, "calibrate": "N/A"}])
@pytest.mark.parametrize(
    "given", [{"prompt": "Topic:"}, {"prompt": ["a", [5, 6]]}, {"messages": HELLO}, {"messages": [HELLO, HELLO * 2]}]
)
def test_rank_gives_the_librarys_scores(server, llm, given, options):
    data = server.http.post(RANK, json=given | options | {"candidates": LABELS}).json()["data"]
    expected = llm.rank(*given.values(), LABELS, **options)
    assert data == [[{name: getattr(each, name) for name in data[0][0]} for each in ranked] for ranked in expected]
    assert list(data[0][0]) == ["index", "text", "logprob", "score", "probability"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": None}, "prompt"),
        ({"messages": HELLO}, "prompt"),
        ({"prompt": [HELLO]}, "prompt"),
        ({"prompt": None, "messages": ["a"]}, "messages"),
        ({"candidates": []}, "candidates"),
        ({"candidates": [["a"], ["b"]]}, "candidates"),
        ({"candidates": ["a", 1]}, "candidates"),
        ({"candidates": ["a"] * 1000, "prompt": ["a"] * 2000}, "candidates"),
        ({"calibrate": 1}, "calibrate"),
        ({"stream": True}, "stream"),
    ],
)
def test_rank_names_the_field_at_fault(server, fields, param):
    response = server.http.post(RANK, json={"prompt": "a", "candidates": LABELS} | fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_a_salt_keeps_a_rankings_prefix_apart(server):
    def cached(**salt):
        before = server.metric("prompt_tokens_cached_total")
        assert server.http.post(RANK, json={"prompt": "a salted cat " * 20, "candidates": LABELS} | salt).is_success
        return server.metric("prompt_tokens_cached_total") > before

    salts = [{}, {"cache_salt": "a"}, {"prompt_cache_key": "b"}]
    assert [cached(**salt) for salt in salts * 2] == [False] * 3 + [True] * 3


def test_a_catalogue_is_added_changed_and_removed(server):
    def found(**fields):
        choices = server.answer(guided_catalog="shop", beam_width=4, n=4, max_tokens=None, **fields)["choices"]
        return {choice["text"]: choice["item_ids"] for choice in choices}

    def listed():
        return {each["id"]: each["items"] for each in server.http.get(CATALOGS).json()["data"]}

    path, long = f"{CATALOGS}/shop", "a lamp " * 20
    server.http.put(path, json={"items": ["tea", "tea", long], "ids": [1, "b", 3], "tags": [["x"], [], ["x"]]})
    assert found() == {"tea": [1, "b"], long: [3]}
    assert found(catalog_filter={"tags": ["x"], "exclude_ids": [3]}) == {"tea": [1]}
    assert server.http.patch(path, json={"items": ["jam"], "ids": [4, 5], "remove_ids": [1]}).status_code == 400
    assert server.http.patch(path, json={"items": ["jam"], "ids": [4], "remove_ids": [3]}).status_code == 200
    assert (found(), listed()) == ({"tea": [1, "b"], "jam": [4]}, {"cities": 3, "shop": 3})
    assert [server.http.delete(path).status_code for _ in range(2)] == [200, 404]
    assert listed() == {"cities": 3}
