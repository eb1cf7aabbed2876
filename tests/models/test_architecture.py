"""A key that cannot reach the user's network is refused, and not left unused."""

import pytest
from custom import deep_net

from ddtorch import InputError, sweep
from ddtorch.models import MLP, NTK, Frozen
from ddtorch.sweeps.grid import expand


@pytest.mark.parametrize("kind", [MLP, NTK])
def test_an_activation_beside_a_network_is_refused(kind):
    with pytest.raises(InputError, match=r"model\.network\.activation"):
        sweep(model=kind(network=deep_net, activation="relu"), width=2)


def test_frozen_does_not_stand_in_for_the_users_network():
    fixed = [{"model": kind, "model.network._target_": "custom.deep_net"} for kind in (NTK, Frozen)]
    with pytest.raises(InputError, match=r"frozen.*cannot use model\.network"):
        expand(fixed, {"width": [2]})
