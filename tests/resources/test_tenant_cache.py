from logitry.contract.tenants import acting_for
from logitry.resources.tenant_cache import tenant_cache


def test_each_tenant_computes_a_result_once():
    made = tenant_cache(8)(lambda text, suffix="": [text + suffix])
    results = []
    for tenant in "aba":
        with acting_for(tenant):
            results.append(made("x", suffix="y"))
    assert results == [["xy"]] * 3 and results[0] is results[2] is not results[1]
