# SelfImitationCallback on SAC, TQC or CrossQ, with one update for every four steps.
# python -m rl_zoo3.train --algo sac --env EpisodicHalfCheetah-v5 --conf-file si_sac.yml
default: &default
  policy: MlpPolicy
  callback: sb3_selfimitation.SelfImitationCallback
  n_timesteps: 1_000_000
  n_envs: 8
  train_freq: 1
  gradient_steps: 2
  learning_starts: 10_000
  learning_rate: 0.001
  policy_kwargs: dict(net_arch=[128, 128])

# A stroke pays off hundreds of steps later.
EpisodicSwimmer-v5:
  <<: *default
  gamma: 0.999

EpisodicHumanoid-v5: &humanoid
  <<: *default
  n_timesteps: 2_000_000
  learning_rate: 0.0003
  policy_kwargs: dict(net_arch=[256, 256])
EpisodicHumanoidStandup-v5: *humanoid
