"""The command through a broker's outage and its own death."""

import signal
import subprocess
import sys

import onnx

from tests.live import wait_for
from tests.media import read_events, spot_model, write_video
from tests.pipeline.broker import Broker, Subscriber

CONFIG = """
model: spot.onnx
head: yolov5
device: cpu
pad: 0
loop: true
out: e.jsonl
append: true
mqtt: {url}/site/{{camera}}
cameras: {{gate: clip.mp4}}
"""


def test_every_event_arrives_through_an_outage_a_kill_and_a_stop(tmp_path):
    onnx.save(spot_model(), tmp_path / "spot.onnx")
    write_video(tmp_path / "clip.mp4")
    out, command = tmp_path / "e.jsonl", [sys.executable, "-m", "camloom", "run", "site.yaml"]

    def more():
        count = out.read_bytes().count(b"\n") if out.exists() else 0
        wait_for(lambda: out.exists() and out.read_bytes().count(b"\n") > count + 10, limit_s=180)

    def run(blow, meanwhile=more):
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            try:
                more()
                meanwhile()
            finally:
                process.send_signal(blow)
            return process.communicate(timeout=60)[1], process.returncode

    with Broker(tmp_path) as broker, Subscriber(broker) as subscriber:
        (tmp_path / "site.yaml").write_text(CONFIG.format(url=broker.url))
        run(signal.SIGKILL, lambda: (subscriber.events(5), broker.stop(), more()))
        errors, status = run(signal.SIGTERM)
        assert (status, "kept for the next run" in errors, "Traceback" in errors) == (1, True, False)
        assert "the next run delivers" in errors.splitlines()[-1]
        broker.start()
        assert run(signal.SIGTERM)[1] == 0
        made = read_events(out)
        wait_for(lambda: subscriber.events(1)[-1] == made[-1])
    arrived = {(event["time"], event["frame"]): event for event in subscriber.events(1)}
    # The kill may have come between the spool and the file.
    assert [event for event in arrived.values() if event in made] == made
