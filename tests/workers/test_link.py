from itertools import pairwise
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from workers.link import Link


class Recorder(Link):
    def __init__(self):
        super().__init__()
        self.frames, self.written = [], bytearray()
        self.transport = SimpleNamespace(
            is_closing=bool,
            write=self.written.extend,
            writelines=lambda pieces: self.written.extend(b"".join(pieces)),
        )

    def frame_received(self, *frame):
        self.frames.append(frame)


bodies = st.binary(max_size=40) | st.just(b"x" * 20_000)
frames = st.tuples(
    st.integers(0, 3), st.integers(0, 2**64 - 1), st.integers(0, 3600), st.binary(), bodies
)


@given(st.lists(frames, max_size=8), st.data())
def test_frames_survive_any_cuts(sent, data):
    sender, receiver = Recorder(), Recorder()
    for frame in sent:
        sender.queue(*frame)
    sender.flush()
    wire = bytes(sender.written)
    cuts = data.draw(st.sets(st.integers(0, len(wire)), max_size=30))
    for start, end in pairwise(sorted({0, *cuts, len(wire)})):
        receiver.data_received(wire[start:end])
    assert receiver.frames == sent
