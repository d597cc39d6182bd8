"""What a container can do with the edits of a simulated daemon, given only busybox."""

import subprocess

import pytest

from tests.support.cluster import DEFAULT_VERSION, programs
from tests.support.cluster.fixtures import require_node
from tests.support.mps.back_ends import GIB, until

ASK = "nvidia-cuda-mps-control"


@pytest.fixture
def in_container(tmp_path):
    """Runs a script as a user, in a root of busybox with the edits' mounts."""
    require_node()
    busybox, root = programs.install(DEFAULT_VERSION) / "busybox", tmp_path / "root"
    subprocess.run(["install", "-D", busybox, root / "bin/busybox"], check=True)
    subprocess.run(["chroot", root, "/bin/busybox", "--install", "-s", "/bin"], check=True)

    def run(edits, uid, script):
        setup = [f"mkdir -p {root}/usr/bin {root}/dev/shm {root}/tmp/nvidia-mps"]
        setup += [f"touch {root}/usr/bin/{ASK} {root}/dev/null", f"mount --bind /dev/null {root}/dev/null"]
        setup += [f"mount --bind {mount.host_path} {root}{mount.path}" for mount in edits.mounts]
        env = f"/bin/env -i PATH=/usr/bin:/bin {edits.env[0]}"
        enter = f'exec chroot --userspec={uid}:{uid} {root} {env} sh -c "$0"'
        argv = ["unshare", "--mount", "sh", "-ec", "\n".join([*setup, enter]), script]
        return subprocess.run(
            argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=30
        ).stdout

    return run


@pytest.mark.cluster
def test_two_users_reach_one_daemon_and_its_shared_memory(rig, in_container):
    rig.supervise()
    port = rig.open()
    edits = port.start(
        rig.daemon(thread_percentage=25, memory_limits=((rig.uuid(0), 3 * GIB),), multi_user=True)
    )
    probe = f"""
        printf '%s\\n' get_default_active_thread_percentage 'get_default_device_pinned_mem_limit 0' | {ASK}
        echo start_server -uid $(id -u) | {ASK}
        echo get_server_list | {ASK}
        touch /dev/shm/$(id -u) && ls /dev/shm"""
    first, second = (in_container(edits, uid, probe).split() for uid in (1000, 2000))
    server = rig.ask("claim", "get_server_list")
    assert first == ["25.0", "3G", server, "1000"]
    assert second == ["25.0", "3G", server, "1000", "2000"]

    rig.machine.reboot()
    until(lambda: not rig.control_dir.files_of("claim").is_supervised(), "the daemon to end")
    said = in_container(edits, 1000, f"echo get_server_list | {ASK}; echo $?")
    assert said == "Cannot find MPS control daemon process\n1\n"
