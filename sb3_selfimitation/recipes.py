"""The parts in which our method and the published one differ (Gangwani, Liu and Peng, 2019, and their code's settings)."""

from dataclasses import dataclass

from sb3_selfimitation.imitation.best_episodes import BestEpisodes
from sb3_selfimitation.imitation.discriminator import Imitation
from sb3_selfimitation.imitation.paper import PaperEpisodes, PaperImitation
from sb3_selfimitation.plan import Planner, default_plan, paper_plan


@dataclass(frozen=True)
class Recipe:
    plan: Planner
    episodes: type[BestEpisodes]
    imitation: type[Imitation]


RECIPES = {
    "default": Recipe(default_plan, BestEpisodes, Imitation),
    "paper": Recipe(paper_plan, PaperEpisodes, PaperImitation),
}
