"""Replaying a function with static shapes as one CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch

WARM_UP_CALLS = 2  # which compile the kernels and create an optimiser's state


class GraphReplay:
    """The graph of one function. On a CPU the function runs without a graph."""

    def __init__(self, device: torch.device, generator: torch.Generator | None = None) -> None:
        """`generator` is needed if the function draws from another than the default one."""
        self.stream = torch.cuda.Stream() if device.type == "cuda" else None
        self.generator = generator
        self.discard_graph()

    def discard_graph(self) -> None:
        self.graph: torch.cuda.CUDAGraph | None = None
        self.call_count, self.result = 0, None

    def run(self, function: Callable[[], Any]) -> Any:
        """The result of `function`. The next call may overwrite its tensors.

        `function` must be the same in every call. Storing a bound method would form a reference
        cycle, and the garbage collector could then destroy this graph during another's capture.
        """
        if self.stream is None:
            return function()
        self.call_count += 1
        if self.call_count <= WARM_UP_CALLS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = function()
            torch.cuda.current_stream().wait_stream(self.stream)
            return result
        if self.graph is None:
            self.graph = torch.cuda.CUDAGraph()
            if self.generator is not None:
                self.graph.register_generator_state(self.generator)
            with torch.cuda.graph(self.graph, stream=self.stream):  # only records
                self.result = function()
        self.graph.replay()
        return self.result
