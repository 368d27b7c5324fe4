"""Limits on a number of stored rows hold when calls reach several servers at once."""

from collections import Counter

from tests.client import Api, in_parallel


def on_each(servers, caller):
    return [Api(server.url, caller.key) for server in servers]


def test_pending_approvals(own_site):
    servers = [own_site.serve(max_pending_approvals=3) for _ in range(2)]
    admin = servers[0].admin
    name = admin.tool("def f(n: int): return n", requires_approval=True)

    def error_codes(caller, numbers):
        clients = on_each(servers, caller)
        answers = in_parallel(len(numbers), lambda i: clients[i % 2].call(name, {"n": numbers[i]}))
        return Counter(answer.error["code"] for answer in answers)

    assert error_codes(admin.user_of(name), range(20)) == {"approval_required": 3, "rate_limited": 17}

    # Identical calls share one approval, so none of them is refused for another's taking the last place.
    repeating = admin.user_of(name)
    assert error_codes(repeating, [1, 2]) == {"approval_required": 2}
    assert error_codes(repeating, [3] * 20) == {"approval_required": 20}
    assert error_codes(repeating, [4]) == {"rate_limited": 1}
    assert servers[0].sql("SELECT count(*) FROM registry_approval") == [(6,)]


def test_queued_calls(own_site, own_redis):
    # With a broker and no Celery worker, the calls stay in the queue.
    servers = [own_site.serve(max_queued_calls=4, broker_url=own_redis.url) for _ in range(2)]
    clients = on_each(servers, servers[0].admin.user_of("add"))
    for _ in range(10):
        statuses = in_parallel(12, lambda i: clients[i % 2].call_async("add", {"a": 2, "b": 3}).status)
        assert Counter(statuses) == {202: 3, 503: 9}
        servers[0].sql("DELETE FROM registry_longcall")
