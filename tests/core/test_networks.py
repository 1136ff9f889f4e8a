import pytest

from mailfilter.core.networks import Networks

NETWORKS = Networks(["192.0.2.77/24", "198.51.100.7", "10.0.0.0/8", "2001:db8::/64", "::/120"])


@pytest.mark.parametrize("client", ["192.0.2.255", "198.51.100.7", "::ffff:10.9.8.7", "2001:db8::25", "::1"])
def test_contains_address_within_a_network(client):
    assert client in NETWORKS


@pytest.mark.parametrize("client", ["192.0.3.0", "198.51.100.8", "2001:db8:0:1::", "0.0.0.1", "::c000:201", "", "x"])
def test_excludes_other_addresses(client):
    assert client not in NETWORKS
