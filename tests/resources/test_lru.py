import numpy as np

from logitry.contract.tenants import acting_for
from logitry.resources.lru import ByteLimitedCache


def test_the_least_recently_used_entry_makes_room():
    cache = ByteLimitedCache(250_000)
    first, _, again, _ = (cache.get(key, lambda: np.zeros(100_000, np.uint8)) for key in "abac")
    assert again is first and cache.find("a") is first
    assert cache.find("b") is None and cache.nbytes <= 250_000


def test_an_entry_over_the_limit_is_served_and_not_kept():
    cache = ByteLimitedCache(10)
    assert len(cache.get("a", lambda: np.zeros(100))) == 100
    assert cache.nbytes == 0


def test_a_tenant_who_fills_the_cache_pushes_out_only_its_own():
    cache = ByteLimitedCache(250_000)
    small = cache.get("a", lambda: np.zeros(50_000, np.uint8))
    with acting_for("greedy"):
        for key, size in zip("abcd", [300_000, 90_000, 90_000, 90_000], strict=True):
            cache.get(key, lambda size=size: np.zeros(size, np.uint8))
        assert [key for key in "abcd" if cache.find(key) is not None] == ["c", "d"]
    assert cache.find("a") is small and cache.nbytes <= 250_000
