"""Only one agent serves a node, whatever happens to its state directory."""

import fcntl
import shutil
from contextlib import ExitStack, closing

import pytest

from adapters.disk.other_plugins import AgentLock, AnotherAgent

LOSSES = {
    "nothing": lambda state: None,
    "the file": lambda state: (state / "agent.lock").unlink(),
    "the directory": shutil.rmtree,
}


@pytest.fixture
def state(tmp_path):
    return tmp_path / "plugins/gpu.nvidia.com"


@pytest.fixture
def new_lock(tmp_path, state):
    (registry := tmp_path / "registry").mkdir()
    with ExitStack() as cleanup:
        yield lambda: cleanup.enter_context(closing(AgentLock(state, registry)))


def lock_as_release_0_1(state):
    file = (state / "agent.lock").open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise
    return file


@pytest.mark.parametrize("lost", LOSSES)
def test_other_agents_wait_until_the_first_ends_and_then_one_takes_over(new_lock, state, lost):
    first, early = new_lock(), new_lock()
    first.acquire()
    LOSSES[lost](state)
    late = new_lock()
    for waiting in late, early:
        with pytest.raises(AnotherAgent):
            waiting.acquire()
        first.acquire()

    first.close()
    early.acquire()
    with pytest.raises(AnotherAgent):
        late.acquire()


@pytest.mark.parametrize("lost", LOSSES)
def test_an_agent_that_knows_only_the_file_finds_it_locked_again(new_lock, state, lost):
    (running := new_lock()).acquire()
    LOSSES[lost](state)
    running.acquire()
    with pytest.raises(BlockingIOError):
        lock_as_release_0_1(state)


def test_an_agent_that_knows_only_the_file_is_waited_for_but_ousts_nobody(new_lock, state):
    lock = new_lock()
    with lock_as_release_0_1(state), pytest.raises(AnotherAgent):
        lock.acquire()
    lock.acquire()

    LOSSES["the file"](state)
    with lock_as_release_0_1(state):
        lock.acquire()


def test_the_running_agent_keeps_the_lock_where_it_cannot_make_the_file_again(new_lock, state):
    running, waiting = new_lock(), new_lock()
    running.acquire()
    shutil.rmtree(state)
    state.write_text("in the way")
    running.acquire()
    state.unlink()
    with pytest.raises(AnotherAgent):
        waiting.acquire()
