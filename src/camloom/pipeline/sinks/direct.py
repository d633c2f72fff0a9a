"""The outputs that the pipeline's own thread writes. Their failures are counted, so that the others can go on."""

from collections.abc import Callable

from camloom.errors import OutputError
from camloom.pipeline.sinks.delivery import Delivery, Losses, frames_text


class DirectOutput:
    def __init__(self, title: str) -> None:
        self._title = title
        self.losses = Losses(title)
        self.problem: str | None = None  # of the last write
        self._sent = 0

    def write(
        self, count: int, write: Callable[[], None], unwritten: Callable[[], int], is_alone: Callable[[], bool]
    ) -> None:
        """`unwritten` says how many of the frames a failure has cost. If it is alone, the caller reports it."""
        try:
            write()
        except OutputError as error:
            self.problem, lost = str(error), unwritten()
            self._sent += count - lost
            self.losses.add(lost, self.problem, quietly=is_alone())
        else:
            self.problem, self._sent = None, self._sent + count

    def shortfall(self) -> str | None:
        """For the run's error. The reason comes first, since it names the file."""
        return f"{self.losses.why}; {self._title} lost {frames_text(self.losses.count)}" if self.losses.count else None

    def delivery(self) -> Delivery:
        return Delivery(self._sent, self.losses.count, 0, self.problem)
