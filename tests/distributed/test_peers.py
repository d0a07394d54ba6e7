import pytest

from mmcompat.distributed.peers import PeerLost, peer_failures


@pytest.mark.parametrize(
    "said, meaning",
    [
        ("Timed out waiting 10000ms for recv operation to complete", "peer_timeout"),
        ("Application timeout caused pair closure", "peer_timeout"),  # when another thread's wait ran out first
        ("Read error [10.0.0.2]:4711: Connection timed out", "peer_timeout"),
        ("Read error [10.0.0.2]:4711: No route to host", "peer_timeout"),
        ("Read error [10.0.0.2]:4711: Connection reset by peer", "has ended"),
        ("Connection closed by peer [10.0.0.2]:4711", "has ended"),
    ],
)
def test_a_silent_peer_is_told_from_one_that_ended(said, meaning):
    with pytest.raises(PeerLost, match=meaning), peer_failures():
        raise RuntimeError(f"[gloo/transport/tcp/pair.cc:1] {said}")
