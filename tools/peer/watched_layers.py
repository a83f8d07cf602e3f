"""What the first and last layers took, gave and got back in a training step, for its check."""

import torch


class WatchedLayers:
    def __init__(self, count: int) -> None:
        self.seen: dict[int, dict[str, torch.Tensor]] = {0: {}, count - 1: {}}
        self.last = self.seen[count - 1]

    def note(self, index: int, inputs: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
        """Keeps references, which adds no work to the step. Returns `outputs`."""
        if (seen := self.seen.get(index)) is not None:
            seen.update(inputs=inputs.detach(), outputs=outputs.detach())
            outputs.register_hook(lambda gradient: seen.update(by_outputs=gradient))
        return outputs

    def forget(self) -> None:
        for seen in self.seen.values():
            seen.clear()
