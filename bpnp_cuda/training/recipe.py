"""Everything that decides what a training run makes."""

from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Recipe:
    channels: int = 3
    depth: int = 12
    width: int = 64
    iterations: int = 8
    denoiser_steps: int = 8000
    solver_steps: int = 9000
    batch: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        if self.channels not in (1, 3):
            raise ValueError(f"channels is {self.channels}; pass 1 for grey or 3 for colour")
        for name, least in {
            "depth": 3,
            "width": 1,
            "iterations": 2,
            "denoiser_steps": 0,
            "solver_steps": 0,
            "batch": 1,
            "seed": 0,
        }.items():
            if getattr(self, name) < least:
                raise ValueError(f"{name} is {getattr(self, name)}; pass {least} or more")

    @property
    def steps(self) -> int:
        return self.denoiser_steps + self.solver_steps

    def options(self) -> list[str]:
        """As the command line spells it."""
        return [word for name, value in asdict(self).items() for word in (f"--{name.replace('_', '-')}", str(value))]
