"""Seeded runs of reads, writes, outside writes, evictions, swaps and faults, against a map."""

import http.client
import itertools
import random

import pytest

from harness import MIB, Cut, Drop, Refuse
from harness.store import VIA_S3S, Store

KEYS = ["a", "b", "x+y", "x y", "d/1", "d/2", "d/e/3", "고양이"]
SIZES = [0, 1, 700, 700, 200_000, 600_000, MIB, MIB + 1, 2 * MIB + 50]
POLICIES = ["s3fifo", "lfu", "lru", "shade", "keep", "carousel"]
STEPS = 400
# Too small for the objects, so that reads evict all the time.
MEMORY = 3 * MIB


class Model:
    """`truth` is the origin. `allowed` holds each key's values that a read may give, None for 404.

    An outside write adds a value. A write through the proxy, or an invalidation, leaves one.
    """

    def __init__(self, store, faulty, seed, checks_every_read):
        self.store, self.faulty, self.checks_every_read = store, faulty, checks_every_read
        self.random = random.Random(seed)
        self.policies = itertools.cycle(POLICIES)
        self.truth = dict.fromkeys(KEYS)
        self.allowed = {key: [None] for key in KEYS}

    def step(self):
        actions = {
            self.read: 10,
            self.read_range: 6,
            self.head: 2,
            self.list: 2,
            self.put: 4,
            self.put_in_parts: 1,
            self.copy: 1,
            self.delete: 1,
            self.write_outside: 2,
            self.invalidate: 1,
            self.swap: 0.5,
            self.read_through_a_fault: 1.5 if self.faulty else 0,
            self.lose_the_reply_to_a_write: 0.5 if self.faulty else 0,
        }
        (action,) = self.random.choices(list(actions), list(actions.values()))
        key = self.random.choice(KEYS)
        print(action.__name__, key)
        action(key)

    def new_value(self):
        return self.random.randbytes(self.random.choice(SIZES))

    def settle(self, key, value):
        self.truth[key], self.allowed[key] = value, [value]

    def path(self):
        return self.random.choice(["", "", VIA_S3S])

    def expect(self, key, headers, view, may_fail=False):
        """`view` says what an object would look like in the reply: its status and its body."""
        try:
            response = self.store.get(key, headers, self.path())
            seen = (response.status, response.body if response.status < 300 else None)
        except (http.client.HTTPException, ConnectionError):
            seen = (503, None)
        if seen[0] >= 500:
            # Cached blocks of an object that has since changed outside cannot be completed.
            assert may_fail or len(self.allowed[key]) > 1
        else:
            wanted = [(404, None) if value is None else view(value) for value in self.allowed[key]]
            matches = seen in wanted
            assert matches, (seen[0], len(seen[1] or b""), [status for status, _ in wanted])

    def read(self, key, may_fail=False):
        self.expect(key, {}, lambda value: (200, value), may_fail)

    def read_range(self, key):
        first = self.random.choice([0, 1, 699, MIB - 1, MIB, 2 * MIB])
        last = first + self.random.choice([0, 1, 1000, MIB])

        def view(value):
            return (206, value[first : last + 1]) if first < len(value) else (416, None)

        self.expect(key, {"range": f"bytes={first}-{last}"}, view)

    def head(self, key):
        response = self.store.head(key, query=self.path())
        size = None if response.status == 404 else int(response.ok().headers["content-length"])
        assert size in [None if value is None else len(value) for value in self.allowed[key]]

    def list(self, _):
        listed = self.store.listing(
            self.random.choice([1, 2]), max_keys=self.random.choice([3, 99])
        )
        assert listed == sorted(listed, key=str.encode)
        for key in KEYS:
            assert (key in listed) in [value is not None for value in self.allowed[key]], key

    def put(self, key):
        self.settle(key, self.new_value())
        self.store.put(key, self.truth[key]).ok()

    def put_in_parts(self, key):
        self.settle(key, self.new_value())
        self.store.put_in_parts(key, [self.truth[key]]).ok()

    def copy(self, key):
        source = self.random.choice([other for other in KEYS if other != key])
        response = self.store.copy(source, key)
        assert response.status == (404 if self.truth[source] is None else 200)
        if response.status == 200:
            self.settle(key, self.truth[source])

    def delete(self, key):
        self.settle(key, None)
        self.random.choice([self.store.delete, lambda key: self.store.delete_many([key])])(key).ok()

    def write_outside(self, key):
        if self.random.random() < 0.2:
            self.store.erase(key)
            self.truth[key] = None
        else:
            self.truth[key] = self.store.plant(key, self.new_value())
        self.allowed[key] = [
            *([] if self.checks_every_read else self.allowed[key]),
            self.truth[key],
        ]

    def invalidate(self, key):
        prefix = key[: self.random.randint(0, len(key))]
        self.store.proxy.invalidate(self.store.name, prefix)
        for each in KEYS:
            if each.startswith(prefix):
                self.settle(each, self.truth[each])

    def swap(self, _):
        self.store.proxy.set_policy(next(self.policies))

    def read_through_a_fault(self, key):
        fault = self.random.choice([Cut(400), Drop(), Refuse(), Refuse(500, "InternalError")])
        self.faulty.inject(fault, "GET", key, times=self.random.choice([1, 2]))
        self.read(key, may_fail=True)
        self.faulty.heal()

    def lose_the_reply_to_a_write(self, key):
        commit, value = self.random.random() < 0.5, self.new_value()
        self.faulty.inject(Drop(commit), "PUT", key)
        assert self.store.put(key, value).status >= 500
        self.faulty.heal()
        self.settle(key, value if commit else self.truth[key])


@pytest.mark.parametrize("origin", ["minio", "directory"])
@pytest.mark.parametrize(
    ("seed", "ttl", "partitions"), [(1, "forever", 1), (2, "0", 2), (3, "20ms", 1)]
)
def test_the_proxy_agrees_with_a_map(serve, faulty, minio, root, origin, seed, ttl, partitions):
    flags = {"memory": MEMORY, "ttl": ttl, "partitions": partitions, "policy": "lru"}
    if origin == "minio":
        model = Model(Store.new(serve(faulty, **flags), minio), faulty, seed, ttl == "0")
    else:
        model = Model(Store.new(serve(root, **flags), root), None, seed, ttl == "0")
    for _ in range(STEPS):
        model.step()

    assert [model.store.held(key) == model.truth[key] for key in KEYS] == [True] * len(KEYS)
    metrics = model.store.proxy.metrics()
    assert metrics.total("awning_reads_total", source="hit") > 0
    assert metrics.total("awning_evictions_total") > 0
    assert metrics.total("awning_cache_bytes") <= MEMORY
    assert metrics.total("awning_policy_faults_total") == 0
