"""What a decode thread and its streams keep, as Python and the compiled rounds both see it."""

from ctypes import Structure, c_double, c_int64

import numpy as np

from camloom.ops.letterbox.pictures import PICTURE
from camloom.runtime.native import fields
from camloom.video.decode.numbering import Numbering, Times
from camloom.video.decode.timestamps import RateCap, SteadyClock, Timeline

MAX_STREAMS = 4096  # of one thread
MAX_READY = 2048  # frames that one thread has numbered and not yet handed to the batcher
# A stream's decoder. Without one its packets count as damaged, and while one is being opened they wait.
NO_DECODER, OPENING, SOFTWARE, NVDEC = range(4)
# Why a stream calls for Python. With one of the first five, it waits for the answer.
CONTROL_DUE, HAS_ENOUGH, FAILED, REFUSED, MAY_MOVE, OWES_CREDIT, IS_BARREN, IS_BACK = (1 << bit for bit in range(8))
WAITS = CONTROL_DUE | HAS_ENOUGH | FAILED | REFUSED | MAY_MOVE


class QueueNode(Structure):
    """A report in its stream's queue, with its payload behind it. From `kind` on, it is the header from the wire."""

    _fields_ = (*fields(c_int64, "next charge epoch_us kind flags camera size frames pts_us"), ("arrived_s", c_double))


class StreamState(Structure):
    _fields_ = (
        *fields(c_int64, "id counters calls"),
        *fields(c_int64, "head tail"),  # of its queue
        ("delivered", c_int64),  # reports from the reader, so that its replacement can resume a file
        *fields(c_int64, "charged owed"),  # credit that the queue holds, and credit to give back
        ("may_skip", c_int64),  # a keyframe may be queued; looking at each step would make a late thread later
        *fields(c_int64, "decoder session"),
        *fields(c_int64, "busy sent"),  # the decoder has work: a packet's node, or 0 for a flush
        *fields(c_int64, "needs_flush needs_key"),
        # NVDEC's packets before its first frame, last one first, for software to start over with. -1 after that frame.
        *fields(c_int64, "unproven unproven_count"),
        ("starting", c_int64),  # it has not yet caught up with what came while its decoder was opened
        ("moving", c_int64),  # another decoder is ready to take over at the next keyframe
        ("returning", c_int64),  # it is connected again, and has yet to give a frame
        ("unsent", c_int64),  # its frames of this round, which the batcher does not have yet
        *fields(c_int64, "given most first stride epoch_us"),
        *fields(c_int64, "has_clock by_arrival"),  # it is live; without timestamps, its arrivals time it
        *fields(c_double, "source_fps patience_s arrived_s"),
        *fields(c_double, "wanted_share wanted_lost"),  # the latter is the part of a frame not yet counted as shed
        ("barren_s", c_double),  # since when packets have given no frame; 0 while they do
        ("picture", c_int64 * (PICTURE.itemsize // 8)),  # for NVDEC, its planes are offsets into a frame's memory
        ("hidden", Times),
        ("numbering", Numbering),
        ("clock", SteadyClock),
        ("timeline", Timeline),
        ("cap", RateCap),
    )


class ThreadState(Structure):
    _fields_ = (
        *fields(c_int64, "index batcher socket bell"),
        *fields(c_int64, "summoned lost"),  # Python has a request; the reader has ended or spoken nonsense
        ("fault", c_int64),  # the driver's error while it waited for copies
        *fields(c_int64, "inbound header_bytes node node_bytes"),  # a buffer, and the report that is partly there
        ("header", QueueNode),
        *fields(c_int64, "stream_count turn"),
        *fields(c_int64, "ready ready_count"),
        *fields(c_int64, "called_count due_count released_count"),
        *fields(c_int64, "rounds frames"),  # of NVDEC, which took `busy_s`, since Python last looked
        *fields(c_double, "busy_s heard_s"),
        ("streams", c_int64 * MAX_STREAMS),  # addresses, in the order of their ids
        ("called", c_int64 * MAX_STREAMS),  # the ids of those that call for Python
        ("due", c_int64 * MAX_STREAMS),  # the ids of those that have work for software
        ("released", c_int64 * MAX_READY),  # the keys of owners whose frames were displaced
    )


NODE, STREAM, THREAD = np.dtype(QueueNode), np.dtype(StreamState), np.dtype(ThreadState)
NODE_BYTES = NODE.itemsize
