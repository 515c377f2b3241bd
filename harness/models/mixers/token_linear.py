"""ResMLP's token mixing (Touvron et al., 2021, arXiv 2105.03404): one linear layer along the tokens.

Where the task is causal, the matrix is zeroed above its diagonal.
"""

from torch import Tensor, nn

from harness.models.layers import without_padding
from harness.models.site import Site
from harness.registry import MIXERS


@MIXERS.register("token-linear")
class TokenLinear(nn.Module):
    def __init__(self, site: Site) -> None:
        super().__init__()
        self.causal = site.causal
        self.linear = site.linear(site.tokens, site.tokens, closes_branch=True)

    def matrix(self, tokens: int) -> Tensor:
        weight = self.linear.weight[:tokens, :tokens]
        return weight.tril() if self.causal else weight

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        tokens = x.shape[1]
        y = self.matrix(tokens) @ without_padding(x, mask)
        return y if self.linear.bias is None else y + self.linear.bias[:tokens, None]

    def view(self, x: Tensor, mask: Tensor | None = None) -> tuple[str, Tensor]:
        return "Spatial weights", self.matrix(x.shape[1])
