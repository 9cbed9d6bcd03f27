# The settings of Gangwani, Liu and Peng (2019), from their poster and code.
# python -m rl_zoo3.train --algo si_ppo --env EpisodicHopper-v5 --conf-file si_ppo_paper.yml
default:
  policy: MlpPolicy
  n_timesteps: 5_000_000
  normalize: dict(norm_obs=True, norm_reward=False)
  recipe: paper
  redistribute: false
  imitation_coef: 0.8
  n_best_episodes: 10
  n_steps: 2048
  batch_size: 64
  n_epochs: 5
  learning_rate: 0.0001
  gamma: 0.99
  gae_lambda: 0.95
  policy_kwargs: dict(net_arch=[100, 100])
