"""Memory for decoded frames."""

from types import SimpleNamespace

from camloom.runtime.cpu import kernel
from camloom.video.pool import Pools, give_back, lend

MIB = 1 << 20


@kernel
def lent(address):
    return lend(address)


@kernel
def returned(address, memory):
    give_back(address, memory)


class Card:
    def __init__(self, most=1000):
        self.given, self.most = 0, most

    def allocate(self, size):
        if self.given == self.most:
            raise MemoryError
        self.given += 1
        return SimpleNamespace(ptr=self.given << 40)


def test_a_backlog_and_replaced_streams_take_no_new_memory():
    pools = Pools(4, (card := Card()).allocate)
    pool, *_ = (pools.join(9 * MIB) for _ in range(3))
    stocked = card.given
    for _ in range(30):
        backlog = {lent(pool.address) for _ in range(15)}
        assert len(backlog) == 15
        for memory in backlog:
            returned(pool.address, memory)
        pool.count_streams(-1)
        assert pools.join(9 * MIB) is pool
    assert card.given == stocked


def test_a_stream_opens_when_its_stock_does_not_fit():
    pool = Pools(4, Card(most=2).allocate).join(9 * MIB)
    assert [bool(lent(pool.address)) for _ in range(3)] == [True, True, False]


def test_a_pool_stays_until_its_last_frame_is_back():
    pools = Pools(4, Card().allocate)
    pool = pools.join(MIB)
    memory = lent(pool.address)
    pool.count_streams(-1)
    pools.trim()
    assert pools.join(MIB) is pool
    pool.count_streams(-1)
    returned(pool.address, memory)
    pools.trim()
    assert pools.join(MIB) is not pool
