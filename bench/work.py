"""What all engines are timed on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Work:
    """Each of `batch` sequences has `depth` positions cached. From there it reads `prompt` tokens, or generates."""

    prompt: int
    generate: int
    depth: int = 0
    batch: int = 1

    @property
    def phases(self) -> list[str]:
        return ["prompt", "decode"] if self.prompt else ["decode"]

    @property
    def positions(self) -> int:
        """The most that a sequence reaches."""
        return self.depth + max(self.prompt, self.generate)

    @property
    def is_deep(self) -> bool:
        return self.depth > self.prompt > 0


# Tokens a second over all sequences, by phase.
Rates = dict[str, float]
