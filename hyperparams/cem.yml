# Each env plays one candidate at a time, so envs beyond those still playing spend steps that are not scored.
default:
  policy: LinearPolicy
  n_timesteps: 1_000_000
  normalize: dict(norm_obs=True, norm_reward=False)
  n_envs: 4
  pop_size: 16
