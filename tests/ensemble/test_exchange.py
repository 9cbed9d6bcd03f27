import pickle
from pathlib import Path

import numpy as np
import torch as th
from tasks import TORCHRUN, python, weights

from sb3_selfimitation import SVGDEnsemble
from sb3_selfimitation.ensemble.exchange import encode

SCRIPT = Path(__file__).with_name("rank_script.py")


def test_two_ranks_match_one_process():
    python(SCRIPT, "one")
    python(*TORCHRUN, SCRIPT, "two")
    for kernel in ("js", "rbf"):
        one, two = (SVGDEnsemble.load(f"{name}_rank_0/{kernel}") for name in ("one", "two"))
        np.testing.assert_allclose(weights(two), weights(one), atol=1e-4)
        assert [len(agent.best_episodes) for agent in two.agents] == [len(agent.best_episodes) for agent in one.agents]
    assert Path("two_rank_0/js_800_steps.zip").exists()
    assert not list(Path().glob("two_rank_1/*"))
    # Each rank has seen at most 512 steps itself; the rest of its count came from the other.
    assert all(pickle.loads(Path(f"two_statistics_{rank}.pkl").read_bytes()).obs_rms.count > 700 for rank in (0, 1))
    assert Path("two_teams_0").read_bytes() == Path("two_teams_1").read_bytes()
    assert Path("two_atlas_0").read_bytes() == Path("two_atlas_1").read_bytes() != b""
    for seeded in (False, True):  # with no seed, or one for each rank, they start alike and agree on the kernel
        assert Path(f"two_seed_{seeded}_0").read_bytes() == Path(f"two_seed_{seeded}_1").read_bytes()


def test_the_users_timeout_ends_a_job_that_hangs():
    assert "3000ms" in python(*TORCHRUN, SCRIPT, "hangs", check=False).stderr


def test_tensors_travel_without_their_device():
    message = encode({"step": [th.arange(3.0, requires_grad=True)]}).tobytes()
    assert b"storage" not in message  # torch's own pickle of a tensor, which names its device
    assert th.equal(pickle.loads(message)["step"][0], th.arange(3.0))


def test_a_dead_rank_ends_the_job():
    result = python(*TORCHRUN, SCRIPT, "dies", check=False)
    assert result.returncode != 0
    assert "Connection" in result.stderr
