from tests import needs

needs.module("cupy")

from camloom.video.surfaces import Shelf  # noqa: E402


class Pool:
    def __init__(self, most=1000):
        self.given, self.most = 0, most

    def malloc(self, size):
        if self.given == self.most:
            raise MemoryError
        self.given += 1
        return type("Memory", (), {"ptr": self.given * size})


class Decoder:
    pass


def test_a_backlog_and_replaced_decoders_take_no_new_memory():
    pool, decoders = Pool(), [Decoder() for _ in range(3)]
    shelf = Shelf(pool, 100)
    for index in range(3):
        shelf.stock_for(decoders[index])
    stocked = pool.given
    for index in range(30):
        backlog = [shelf.lend() for _ in range(15)]
        assert len({lease.address for lease in backlog}) == 15
        del backlog
        decoders[index % 3] = Decoder()
        shelf.stock_for(decoders[index % 3])
    assert pool.given == stocked


def test_a_decoder_opens_when_its_stock_does_not_fit():
    shelf = Shelf(Pool(most=2), 100)
    shelf.stock_for(Decoder())
    assert shelf.lend().address
