"""Non-local means as a denoiser for batches."""

import math

from torch import Tensor, nn

from bpnp_cuda.ops.native import check_images, per_image, working_type
from bpnp_cuda.ops.nlm import checked_size, guided_nlm, nlm


class NLM(nn.Module):
    """Non-local means. Without a guide, each image gets scikit-image's result for `h = strength * sigma`.

    Args:
        patch_size: the side of the patches that are compared. An even one grows by one.
        patch_distance: how many pixels away to look for them.
        strength: h over sigma. The default is 0.8, 0.6 in slow mode, and 1 with a guide.
        fast_mode: scikit-image's. Its slow mode weights a patch's pixels by a Gaussian. A guide overrides both.
        guide: images (N or 1, any C, H, W) whose patches are compared in place of the input's. For a given sigma the
            denoiser is then a fixed symmetric matrix whose rows sum to one, with eigenvalues in [0, 1]: a proximal
            map, as convergent plug-and-play needs. Assign to `.guide` to change it.
    """

    guide: Tensor | None

    def __init__(
        self,
        patch_size: int = 5,
        patch_distance: int = 6,
        *,
        strength: float | None = None,
        fast_mode: bool = True,
        guide: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.patch_size = checked_size(patch_size, "patch_size", 2) | 1
        self.patch_distance = checked_size(patch_distance, "patch_distance")
        if strength is not None and not 0 < strength < math.inf:
            raise ValueError(f"strength is {strength}; pass a finite number above 0")
        self.strength, self.fast_mode = strength, bool(fast_mode)
        if guide is not None:
            check_images(guide, "guide")
            guide = guide.clone()  # solvers overwrite their iterates
        self.register_buffer("guide", guide, persistent=False)

    def forward(self, x: Tensor, sigma: float | Tensor) -> Tensor:
        """Denoise x (N, C, H, W), all channels with the same weights. `sigma` is a number or one for each image."""
        check_images(x)
        if sigma is None or (isinstance(sigma, int | float) and not 0 <= sigma < math.inf):
            raise ValueError(f"sigma is {sigma}; pass the noise level, a finite number that is 0 or more")
        level = per_image(sigma, "sigma", x, working_type(x))
        if self.guide is not None:
            return guided_nlm(x, self.guide, level * (self.strength or 1.0), self.patch_size, self.patch_distance)
        h = level * (self.strength or (0.8 if self.fast_mode else 0.6))
        return nlm(x, h, level, self.patch_size, self.patch_distance, self.fast_mode)

    def extra_repr(self) -> str:
        return f"patch_size={self.patch_size}, patch_distance={self.patch_distance}"
