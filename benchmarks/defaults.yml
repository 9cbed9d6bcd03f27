# The classes' own defaults, for every task.
default:
  policy: MlpPolicy
  n_timesteps: 1
