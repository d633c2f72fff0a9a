"""With no token, pictures and changes need the key of the account that started the pipeline."""

import logging
import os
import re
import tempfile
from pathlib import Path

import pytest

from camloom.web import account_key
from tests.web.serving import RUNNING, Client, staged

OPEN = ["/", "/healthz", "/metrics", "/api/status", "/api/cameras", "/api/history"]


@pytest.fixture
def key_file():
    return Path(os.environ["XDG_STATE_HOME"], "camloom", "key")


def test_pictures_and_changes_need_the_key_that_the_link_carries(caplog, key_file):
    caplog.set_level(logging.INFO)
    with staged({"gate": RUNNING}) as (pipeline, owner):
        address, key = re.search(r"is at (\S+)/#token=(\S+)", caplog.text).groups()
        assert (address, key, key_file.stat().st_mode & 0o777) == (owner.address, key_file.read_text().strip(), 0o600)
        for other in (Client(address), Client(address, key[:-1])):
            replies = [other.get("/api/thumbnail", name="gate"), other.add(name="x"), other.remove("gate")]
            replies.append(other.send("HEAD", "/api/thumbnail", name="gate"))
            assert [reply.status for reply in replies] == [401] * 4
            opened = list(map(other.get, OPEN))
            assert {reply.status for reply in opened} == {200}
            assert not [reply for reply in replies + opened if key.encode() in reply.body]
        assert (list(pipeline.states), pipeline.snapshots) == (["gate"], [])
    with staged({"gate": RUNNING}) as (_, restarted):
        client = Client(restarted.address, key)
        assert (client.get("/api/thumbnail", name="gate").status, client.remove("gate").status) == (200, 204)


def test_a_token_replaces_the_key():
    with staged({"gate": RUNNING}, token="open-sesame") as (_, client):
        assert Client(client.address, account_key()).get("/api/thumbnail", name="gate").status == 401


def test_a_key_that_others_could_read_is_replaced_and_so_is_an_empty_one(key_file):
    first = account_key()
    key_file.chmod(0o644)
    second = account_key()
    assert (second != first, account_key(), key_file.stat().st_mode & 0o777) == (True, second, 0o600)
    key_file.write_text("")
    assert len(account_key()) > 40


def test_without_a_place_for_it_the_key_lasts_for_the_process(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", __file__)
    with staged({"gate": RUNNING}) as (_, client):
        assert Client(client.address).get("/api/thumbnail", name="gate").status == 401
        assert Client(client.address, account_key()).get("/api/thumbnail", name="gate").status == 200


@pytest.mark.parametrize(
    ("file_mode", "folder_mode", "shown"), [(0o644, 0o755, 0), (0o600, 0o755, 1), (0o644, 0o700, 1)]
)
def test_the_key_stays_out_of_a_log_that_everyone_can_read(file_mode, folder_mode, shown, caplog):
    caplog.set_level(logging.INFO)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        handler = logging.FileHandler(path := Path(folder, "run.log"))
        path.chmod(file_mode)
        path.parent.chmod(folder_mode)
        logging.getLogger().addHandler(handler)
        try:
            with staged() as (_, client):
                assert (client.address in path.read_text(), path.read_text().count(account_key())) == (True, shown)
        finally:
            logging.getLogger().removeHandler(handler)
            handler.close()
