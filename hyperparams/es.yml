# Each env plays one candidate at a time, so envs beyond those still playing spend steps that are not scored.
default: &default
  policy: LinearPolicy
  n_timesteps: 1_000_000
  normalize: dict(norm_obs=True, norm_reward=False)
  n_envs: 4
  pop_size: 16

atari:
  <<: *default
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  normalize: false

# Where a fall ends the episode, the default noise topples most candidates.
Hopper-v5: &falling
  <<: *default
  delta_std: 0.03
  learning_rate: 0.01
EpisodicHopper-v5: *falling
Walker2d-v5: *falling
EpisodicWalker2d-v5: *falling
InvertedDoublePendulum-v5: *falling
EpisodicInvertedDoublePendulum-v5: *falling
