default:
  policy: MlpPolicy
  n_timesteps: 1_000_000
