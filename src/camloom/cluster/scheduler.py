"""The driver's thread: it calls every worker in turn, takes their results, and replaces those that die."""

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from camloom.cluster.assignments import Assignments
from camloom.cluster.bundle import Bundle
from camloom.cluster.connection import import_ray
from camloom.cluster.messages import Reply, Started
from camloom.cluster.overview import Overview
from camloom.cluster.placement import Demand
from camloom.cluster.worker_handle import NODE_LOST, WorkerHandle, cause_of
from camloom.errors import CamloomError, ClusterError, ModelError, OutputError
from camloom.version import __version__

log = logging.getLogger("camloom")
SILENCE_S = 8.0  # Ray takes up to a minute to give up on a node that has lost its power
PLACING_S = 30.0  # for the first workers to get their resources
FAREWELL_S = 20.0  # for a worker to complete its outputs
_TURN_S, _LOOK_S = 0.05, 2.0
_RETRIES_S = (0.0, 1.0, 5.0, 30.0)  # before a replacement, by the number of deaths in a row
_STEADY_S = 60.0  # without a death, after which they no longer count as in a row


class Scheduler:
    """Whoever touches it, or its assignments, holds `changed`."""

    def __init__(self, bundle: Bundle, demand: Demand, grows: bool, assignments: Assignments) -> None:
        self._ray, self._demand, self._grows, self._assignments = import_ray(), demand, grows, assignments
        self._bundle = self._ray.put(bundle)
        self.changed, self.overview = threading.Condition(), Overview()
        self.members: list[WorkerHandle] = []
        self.events: deque[tuple[WorkerHandle, bytes]] = deque()
        self.first: Started | None = None
        self.wanted = demand.workers
        self.is_started = self.wants_events = self.is_stopping = False
        self.fault: BaseException | None = None  # that has ended this thread
        self.failure: CamloomError | None = None  # for which the workers are being stopped
        self._is_ready = self._is_closed = False
        self._numbers, self._swaps = itertools.count(1), itertools.count()
        self._said: set[str] = set()  # of the notices with which every worker starts
        self._deaths, self._died_s, self._failed_starts, self._looked_s = 0, 0.0, 0, 0.0
        self._thread = threading.Thread(target=self._run, name="camloom-scheduler", daemon=True)

    def start(self) -> None:
        """Returns when every worker is warm."""
        self._thread.start()
        self.wait_for(lambda: self._is_ready, None)

    def wait_for(self, condition: Callable[[], Any], timeout_s: float | None) -> Any:
        with self.changed:
            result = self.changed.wait_for(lambda: condition() or self.fault, timeout_s)
            if self.fault and not condition():
                raise self.fault
            return result

    def swap(self, bundle: Bundle, changing: AbstractContextManager[Any], check: Callable[[Started], None]) -> None:
        """Have every worker load the bundle's model, and then install it if all could, and `check` has passed."""
        number, asked, is_good = next(self._swaps), set[WorkerHandle](), False

        def answers() -> list[tuple[WorkerHandle, Any]]:
            running = [member for member in self.members if member.state == "running"]
            for member in set(running) - asked:
                member.orders.load = number, bundle
                asked.add(member)
            if self.is_stopping:
                raise ClusterError("the model cannot be swapped, because the pipeline is ending")
            given = [(x, x.loaded[1]) for x in running if x.loaded and x.loaded[0] == number]
            return given if len(given) == len(running) else []

        try:
            while not is_good:
                self.wait_for(answers, None)
                with changing, self.changed:
                    for member, answer in (given := answers()):
                        if isinstance(answer, str):
                            raise ModelError(f"{member}: {answer}")
                    if is_good := bool(given):
                        check(given[0][1])
                        self._adopt(bundle, given)
        except BaseException:
            with self.changed:
                for member in asked:
                    member.orders.load, member.orders.install = None, False
            raise

    def _adopt(self, bundle: Bundle, answers: list[tuple[WorkerHandle, Started]]) -> None:
        self._bundle = self._ray.put(bundle)
        for member, started in answers:
            member.orders.install, member.engine = True, started.engine
        for member in self.members:
            member.is_outdated = member.state == "starting"

    @property
    def deserted_s(self) -> float:
        """For how long no node has had room for any worker."""
        return min((member.silent_s * (member.state == "waiting") for member in self.members), default=0.0)

    def _run(self) -> None:
        try:
            last_s = time.monotonic()
            while not self._is_closed:
                calls = {member.call: member for member in self.members}
                if calls and self._ray.wait(list(calls), timeout=_TURN_S)[0]:
                    done = self._ray.wait(list(calls), num_returns=len(calls), timeout=0)[0]
                else:
                    done = []
                    time.sleep(0 if calls else _TURN_S)
                results = [(calls[call], self._result(call)) for call in done]
                # If this process was held up, that is no silence of theirs.
                now_s, passed_s = time.monotonic(), min(time.monotonic() - last_s, 1.0)
                last_s = now_s
                with self.changed:
                    for member, result in results:
                        self._answered(member, result, now_s)
                    self._tend(now_s, passed_s)
                    self.changed.notify_all()
        except BaseException as error:
            with self.changed:
                self.fault = error
                self.changed.notify_all()

    def _result(self, call: Any) -> Any:
        try:
            return self._ray.get(call, timeout=SILENCE_S)
        except self._ray.exceptions.RayError as error:
            return error

    def _answered(self, member: WorkerHandle, result: Any, now_s: float) -> None:
        member.silent_s = 0
        if isinstance(result, Exception):
            self._lose(member, *cause_of(result))
        elif member.state == "waiting":
            version, member.node = result
            member.state = "starting"
            if version != __version__:
                self._lose(member, None, f"it has camloom {version}, not {__version__}; install the same on every node")
            else:
                member.call = member.actor.start.remote(
                    self._bundle, member.name, self._demand.cpus, not self._is_ready
                )
        elif member.is_outdated:  # another takes its place
            self._lose(member, None, None)
        elif member.state == "starting":
            self._welcome(member, result)
        else:
            self._take(member, result, now_s)

    def _welcome(self, member: WorkerHandle, started: Started) -> None:
        member.engine, member.state, self._failed_starts = started.engine, "running", 0
        self.first = self.first or started
        del self.overview.stranded[member.node]
        for level, text in (notice for notice in started.log if notice[1] not in self._said and not self._is_ready):
            self._said.add(text)
            log.log(level, "%s", text)
        if self._is_ready:
            log.info("%s has joined", member)
            self._assignments.even_out(self.members, after_joining=True)
        member.send(self.wants_events, self.is_stopping)

    def _take(self, member: WorkerHandle, reply: Reply, now_s: float) -> None:
        for level, text in reply.log:
            log.log(level, "%s: %s", member.name, text)
        if reply.events:
            self.events.append((member, reply.events))
            member.queued += 1
        member.status, member.loaded = reply.status or member.status, reply.loaded
        self._assignments.take(member, reply, now_s)
        member.lingering_s *= not (reply.events or member.queued)
        if reply.ended and reply.is_fatal:
            self.is_stopping, self.failure = True, self.failure or OutputError(f"{member}: {reply.error}")
            self._lose(member, None, None)
        elif reply.ended:
            self._lose(member, None, reply.error)
        else:
            member.send(self.wants_events, self.is_stopping)

    def _lose(self, member: WorkerHandle, kind: type[CamloomError] | None, why: str | None) -> None:
        """Nothing more is taken from it, so whatever it has not yet handed over will be done again elsewhere."""
        self.members.remove(member)
        self.overview.retire(member, self.is_stopping)
        member.kill()
        if self.is_stopping or why is None:
            self._assignments.abandon(member)
            if why:
                log.warning("%s was lost: %s", member, why)
            return
        if not self._is_ready and self._starts_without(member, why):
            log.warning("%s cannot start: %s; the others go on", member, why)
            return
        now_s, self._failed_starts = time.monotonic(), self._failed_starts + (member.state != "running")
        # Those that die together, as a node's do, count once.
        self._deaths = self._deaths * (now_s - self._died_s < _STEADY_S) + (member.born_s >= self._died_s)
        self._died_s = now_s
        is_hopeless = self._failed_starts >= len(_RETRIES_S) and all(x.state != "running" for x in self.members)
        if not self._is_ready or is_hopeless:
            raise (kind or ClusterError)(f"{member} cannot start: {why}")
        self.overview.lost += 1
        log.warning("%s was lost: %s; its %d camera(s) move", member, why, len(member.cameras))
        self._assignments.evict(member, why)

    def _starts_without(self, member: WorkerHandle, why: str) -> bool:
        """Ray lists a dead node for up to a minute, so it may have been counted and given a worker."""
        has_no_node = why == NODE_LOST or (member.state == "waiting" and member.silent_s > PLACING_S)
        if has_no_node and self._grows and self.wanted > 1:
            self.wanted -= 1
            return True
        return why == NODE_LOST  # another node may have room

    def _tend(self, now_s: float, passed_s: float) -> None:
        for member in self.members.copy():
            member.silent_s += passed_s
            member.lingering_s += passed_s * self.is_stopping
            if member.state == "running" and member.silent_s > SILENCE_S:
                self._lose(member, None, f"it has not answered for {SILENCE_S:g} s")
            elif member.lingering_s > FAREWELL_S:
                self._lose(member, None, f"it has not finished within {FAREWELL_S:g} s")
            elif member.state != "running" and self.is_stopping:
                self._lose(member, None, None)
            elif member.state == "waiting" and member.silent_s > PLACING_S and not self._is_ready:
                wanted = f"{self._demand.amount:g} {self._demand.resource}"
                self._lose(member, None, f"no node has had {wanted} free for {PLACING_S:g} s; see ray status")
        if self.is_stopping:
            return
        running = sum(member.state == "running" for member in self.members)
        self._is_ready = self._is_ready or running == self.wanted
        if self._grows and running == self.wanted and now_s - self._looked_s > _LOOK_S:
            self._looked_s = now_s
            self.wanted += self._demand.has_room()
        pause_s = _RETRIES_S[min(max(self._deaths - 1, 0), len(_RETRIES_S) - 1)]
        while len(self.members) < self.wanted and now_s - self._died_s >= pause_s:
            self.members.append(WorkerHandle(f"worker{next(self._numbers)}", self._demand))
        if self.is_started:
            self._assignments.tend(self.members, now_s)
            self.overview.sample(self.members, now_s)

    def close(self) -> None:
        self._is_closed = True
        if self._thread.ident:
            self._thread.join()
        with self.changed:
            self.is_stopping = True
            for member in self.members.copy():
                self._lose(member, None, None)
