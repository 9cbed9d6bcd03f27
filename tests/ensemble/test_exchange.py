import pickle
from pathlib import Path

import numpy as np
from tasks import TORCHRUN, python, weights

from sb3_selfimitation import SVGDEnsemble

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


def test_a_dead_rank_ends_the_job():
    result = python(*TORCHRUN, SCRIPT, "dies", check=False)
    assert result.returncode != 0
    assert "Connection" in result.stderr
