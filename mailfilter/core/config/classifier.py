"""The `classifier` section of the configuration. Importing it does not load NumPy."""

from typing import Annotated, Literal

import msgspec

ALPHA_GRID = (0.05, 0.1, 0.25, 0.5, 1.0)
HAM_TO_REJECT = 1000
SPAM_TO_REJECT = 200
HAM_TO_TAG = 10  # without the starter


class ClassifierSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: Literal["weighted", "multinomial"] = "weighted"
    alpha: Literal["auto"] | Annotated[float, msgspec.Meta(gt=0, le=1000)] = "auto"
    starter: bool = True
    false_positive_budget: Annotated[float, msgspec.Meta(gt=0, le=0.1)] = 0.001
    max_messages: Annotated[int, msgspec.Meta(ge=1)] = 30_000

    @property
    def alphas(self) -> tuple[float, ...]:
        return ALPHA_GRID if self.alpha == "auto" else (self.alpha,)

    @property
    def uses_starter(self) -> bool:
        return self.starter and self.kind == "weighted"
