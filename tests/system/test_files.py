import os

from pulse_agent.system.files import write_atomically


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, b"page")
        assert (reader.read(), pipe.is_fifo()) == (b"page", True)
