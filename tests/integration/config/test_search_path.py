"""The flag --driver-search-path."""

import pytest

from tests.support.nvml.standin import Host


def test_the_flag_and_its_variable_lead_to_a_driver_in_an_unusual_directory(gpudra, tmp_path, monkeypatch):
    with Host(tmp_path, "t4", "operator") as host:
        (host.root / "usr/lib64").rename(host.root / "unusual")
        assert gpudra("devices", *host.flags).status == 3

        found = gpudra(
            "devices", *host.flags, "--driver-search-path=/a:/b,/unusual/", "--driver-search-path=/c"
        )
        assert (found.status, "Tesla T4" in found.out) == (0, True)

        monkeypatch.setenv("DRIVER_SEARCH_PATH", "/a:/unusual")
        assert "NVML answers" in gpudra("doctor", "--local", *host.flags, f"--host-root={host.top}").out


@pytest.mark.parametrize("command", [["devices"], ["doctor", "--local"], ["run", "--node-name=n"]])
@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("/a:lib", "does not begin with /"),
        ("/a/../..", "has .."),
        ("/opt/*", "has a wildcard"),
        ("/a /b", "is not one path"),
        ("/a/libcuda.so.1", "names a library"),
    ],
)
def test_a_bad_search_path_is_refused(gpudra, command, value, complaint):
    result = gpudra(*command, f"--driver-search-path={value}")
    assert (result.status, f"which {complaint}" in " ".join(result.err.split())) == (2, True)
