# A task that neither this file nor the Zoo's ppo.yml lists. `policy` and `normalize` are fitted to its observations.
default:
  policy: MlpPolicy
  n_timesteps: 1_000_000
  normalize: true

CartPole-v1: &classic
  policy: MlpPolicy
  n_timesteps: 100_000
  normalize: true
  n_envs: 8
  n_steps: 128
  batch_size: 128
  learning_rate: lin_1e-3

Acrobot-v1: *classic

Pendulum-v1:
  <<: *classic
  n_timesteps: 200_000
  gamma: 0.95

MountainCar-v0:
  <<: *classic
  n_timesteps: 300_000

# Noise that changes at every step seldom reaches the flag.
MountainCarContinuous-v0:
  <<: *classic
  use_sde: true
  sde_sample_freq: 64
  policy_kwargs: dict(log_std_init=-2)

Hopper-v5: &hopper
  <<: &mujoco
    policy: MlpPolicy
    n_timesteps: 1_000_000
    normalize: true
    n_envs: 16
    n_steps: 128
    batch_size: 256
    n_epochs: 5
    learning_rate: lin_6e-4
  n_envs: 32
  n_epochs: 10
  learning_rate: lin_1e-3
  gamma: 0.993 # much higher, and standing still becomes a trap
EpisodicHopper-v5: *hopper
NoisyHopper-v5: *hopper

Walker2d-v5: &walker
  <<: *mujoco
  policy_kwargs: dict(log_std_init=-0.5)
EpisodicWalker2d-v5: *walker
NoisyWalker2d-v5: *walker

HalfCheetah-v5: &cheetah
  <<: *mujoco
  policy_kwargs: dict(log_std_init=-1)
EpisodicHalfCheetah-v5: *cheetah
NoisyHalfCheetah-v5: *cheetah

# A stroke pays off hundreds of steps later.
Swimmer-v5: &swimmer
  <<: *mujoco
  n_envs: 8
  n_steps: 512 # with short rollouts, about half of the seeds settle on a small stroke
  n_epochs: 10
  gamma: 0.999
  gae_lambda: 0.99
EpisodicSwimmer-v5: *swimmer
NoisySwimmer-v5: *swimmer

# Once it balances, the rare first steps are all that can go wrong. Normalising would blow them up, and the noise of the rest.
InvertedDoublePendulum-v5: &pendulum
  <<: *mujoco
  n_timesteps: 500_000
  normalize: dict(norm_obs=False)
  normalize_advantage: false
  gamma: 0.98
  learning_rate: lin_1e-3
  # Plain Adam's steps grow while nothing fails, and the next failure then throws the policy off.
  policy_kwargs: dict(log_std_init=-1.5, optimizer_kwargs=dict(amsgrad=True, eps=1e-5))
EpisodicInvertedDoublePendulum-v5: *pendulum
NoisyInvertedDoublePendulum-v5: *pendulum

Ant-v5: &ant
  <<: *mujoco
  n_timesteps: 2_500_000
  batch_size: 512
  learning_rate: lin_4e-4
  policy_kwargs: dict(log_std_init=-1.5, net_arch=[128, 128])
EpisodicAnt-v5: *ant
NoisyAnt-v5: *ant

Humanoid-v5: &humanoid
  <<: *ant
  n_envs: 32
  learning_rate: lin_5e-4
  gamma: 0.98
  gae_lambda: 0.9
  policy_kwargs: dict(log_std_init=-1, net_arch=[128, 128])
EpisodicHumanoid-v5: *humanoid
NoisyHumanoid-v5: *humanoid

# It takes violent noise to get beyond sitting up, which scores about 156,000.
HumanoidStandup-v5: &standup
  <<: *humanoid
  gamma: 0.99
  ent_coef: 0.002
  policy_kwargs: dict(log_std_init=0, net_arch=[128, 128])
EpisodicHumanoidStandup-v5: *standup
NoisyHumanoidStandup-v5: *standup

# MiniGrid's tasks of exploration, which the view alone can solve. Its other tasks get their mission too.
MiniGrid-KeyCorridorS3R3-v0: &minigrid
  policy: MlpPolicy
  env_wrapper: sb3_selfimitation.envs.OneHotView
  n_timesteps: 2_000_000
  n_envs: 16
  n_steps: 128
  batch_size: 256
  n_epochs: 4
  learning_rate: 0.001
  ent_coef: 0.01
MiniGrid-DoorKey-5x5-v0: *minigrid
MiniGrid-DoorKey-6x6-v0: *minigrid
MiniGrid-DoorKey-8x8-v0: *minigrid
MiniGrid-DoorKey-16x16-v0: *minigrid
MiniGrid-KeyCorridorS3R1-v0: *minigrid
MiniGrid-KeyCorridorS3R2-v0: *minigrid
MiniGrid-KeyCorridorS4R3-v0: *minigrid
MiniGrid-KeyCorridorS5R3-v0: *minigrid
MiniGrid-KeyCorridorS6R3-v0: *minigrid
MiniGrid-MultiRoom-N2-S4-v0: *minigrid
MiniGrid-MultiRoom-N4-S5-v0: *minigrid
MiniGrid-MultiRoom-N4-S5-v1: *minigrid
MiniGrid-MultiRoom-N6-v0: *minigrid
MiniGrid-ObstructedMaze-1Dl-v0: *minigrid
MiniGrid-ObstructedMaze-1Dlh-v0: *minigrid
MiniGrid-ObstructedMaze-1Dlhb-v0: *minigrid
MiniGrid-ObstructedMaze-2Dl-v0: *minigrid
MiniGrid-ObstructedMaze-2Dlh-v0: *minigrid
MiniGrid-ObstructedMaze-2Dlhb-v1: *minigrid
MiniGrid-ObstructedMaze-1Q-v1: *minigrid
MiniGrid-ObstructedMaze-2Q-v2: *minigrid
MiniGrid-ObstructedMaze-Full-v1: *minigrid
MiniGrid-Unlock-v0: *minigrid
MiniGrid-UnlockPickup-v0: *minigrid
MiniGrid-BlockedUnlockPickup-v0: *minigrid
MiniGrid-LockedRoom-v0: *minigrid
MiniGrid-FourRooms-v0: *minigrid
