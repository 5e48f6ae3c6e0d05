"""What the training loop calls now and then, between two steps."""

import minigrad as mg


class Callback:
    """It is called once the budget's count of `unit` reaches `due`, and then moves `due` on."""

    unit = "steps"  # or "tokens", or "seconds"
    due: float = 0

    def __call__(self, loss: mg.Tensor) -> None:
        raise NotImplementedError
