import threading

from mmcompat.findings import Entry
from mmcompat.validation import isolation


def test_a_child_that_inherits_a_held_lock_is_started_again(monkeypatch):
    monkeypatch.setattr(isolation, "_IDLE_SECONDS", 0.2)
    monkeypatch.setattr(isolation, "_MOST_SECONDS", 20)
    lock = threading.Lock()

    def work(folder):
        with lock:
            return [Entry("duplicates", "a.json")]

    with lock:
        child = isolation.Isolated("the work", work, 1)
    assert [entry.code for entry in child.entries()] == ["duplicates"]
