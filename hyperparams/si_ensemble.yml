# n_envs must be a multiple of n_agents. n_timesteps counts the steps of all agents.
default: &default
  policy: MlpPolicy
  n_timesteps: 4_000_000
  normalize: true
  n_agents: 8
  n_envs: 8

DeceptiveMaze-v0: &maze
  <<: *default
  n_timesteps: 1_000_000
  normalize: false
RandomMaze-v0: *maze
FourGoals-v0: *maze
TwoRoutes-v0: *maze

SparseHopper-v5: &sparse
  <<: *default
  n_timesteps: 3_000_000
  n_envs: 16
  n_steps: 128
  batch_size: 64
  n_epochs: 5
  learning_rate: 0.0007

SparseHalfCheetah-v5:
  <<: *sparse
  n_timesteps: 2_000_000
  policy_kwargs: dict(log_std_init=-1)

SparseAnt-v5:
  <<: *sparse
  policy_kwargs: dict(log_std_init=-1.5)
