"""Multi-head self-attention (Vaswani et al., 2017), with rotary positions (Su et al., 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.errors import InputError
from harness.models.site import Site
from harness.registry import MIXERS, Count


class Rotary(nn.Module):
    """Turn channels i and i + size/2 of position t by the angle t / 10000^(2i/size)."""

    cos: Tensor
    sin: Tensor

    def __init__(self, tokens: int, size: int) -> None:
        super().__init__()
        if size % 2:
            raise InputError(f"rotary positions need an even head size, but width / heads is {size}")
        angles = torch.arange(tokens)[:, None, None] * 10000 ** (-torch.arange(0, size, 2) / size)
        self.register_buffer("cos", torch.cat([angles.cos(), angles.cos()], -1), persistent=False)  # [T, 1, size]
        self.register_buffer("sin", torch.cat([-angles.sin(), angles.sin()], -1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.shape[1]  # x: [B, T, H, size]
        cos, sin = self.cos[:tokens].to(x.dtype), self.sin[:tokens].to(x.dtype)
        return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), sin)


def head_size(site: Site, heads: int) -> int:
    if site.width % heads:
        raise InputError(f"width {site.width} is not a multiple of heads {heads}")
    return site.width // heads


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool = False) -> Tensor:
    """From heads [B, H, T, size] to [B, T, H size]. Keys at which mask [B, S] is False are left out."""
    visible = None if mask is None else mask[:, None, None]
    return F.scaled_dot_product_attention(q, k, v, visible, is_causal=causal).transpose(1, 2).flatten(2)


@MIXERS.register("attention")
class Attention(nn.Module):
    def __init__(self, site: Site, *, heads: Count = 4) -> None:
        super().__init__()
        size = head_size(site, heads)
        self.heads, self.causal = heads, site.causal
        self.qkv = site.linear(site.width, 3 * site.width)
        self.out = site.linear(site.width, site.width, closes_branch=True)
        self.rotary = Rotary(site.tokens, size) if site.positions in ("auto", "rotary") else None

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, each [B, H, T, D/H]."""
        qk, v = self.qkv(x).unflatten(-1, (3 * self.heads, -1)).split([2 * self.heads, self.heads], 2)
        q, k = (qk if self.rotary is None else self.rotary(qk)).transpose(1, 2).chunk(2, 1)
        return q, k, v.transpose(1, 2)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.out(attend(*self.project(x), mask, self.causal))

    def view(self, x: Tensor, mask: Tensor | None = None) -> tuple[str, Tensor]:
        q, k, _ = self.project(x[:1])
        scores = q[0] @ k[0].mT * q.shape[-1] ** -0.5  # [H, T, T]
        visible = torch.ones_like(scores[0], dtype=torch.bool)
        visible = visible.tril() if self.causal else visible
        visible = visible if mask is None else visible & mask[0]
        return "Attention, mean over heads", scores.masked_fill(~visible, -torch.inf).softmax(-1).mean(0)
