"""The occlusion network: FCN-8s, slimmed. A coarse view says what is covered and skips say where its edge is."""

from torch import Tensor, nn
from torch.nn import functional as F

from export.train.layers import Residual, conv

SIDE = 28  # of the map of logits


def _double(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0)


class OcclusionNet(nn.Module):
    """RGB 112x112 in [-1, 1] -> 1 x 28 x 28 logits, above zero where the face is covered."""

    def __init__(self) -> None:
        super().__init__()
        self.to4 = conv(3, 24, stride=4, size=6)
        self.to8 = nn.Sequential(conv(24, 32, 2), conv(32, 32))
        self.to16 = nn.Sequential(conv(32, 48, 2), Residual(48))
        self.to32 = nn.Sequential(nn.Conv2d(48, 64, 3, 2, 1, bias=False), nn.BatchNorm2d(64), nn.ReLU(), Residual(64))
        # Whether a dark patch is a lens or a shadow depends on the whole face, so every place is shown all of it.
        self.whole = nn.Sequential(nn.Conv2d(64, 48, 4), nn.ReLU())
        self.from16 = nn.Sequential(conv(48, 48), conv(48, 32, size=1))
        self.from8 = conv(32, 24)
        self.head = nn.Sequential(conv(24, 8, size=1), nn.Conv2d(8, 1, 3, padding=1))

    def forward(self, image: Tensor) -> Tensor:
        s4 = self.to4(image)
        s8 = self.to8(s4)
        s16 = self.to16(s8)
        s16 = s16 + self.whole(self.to32(s16))
        s8 = s8 + _double(self.from16(s16))
        return self.head(s4 + _double(self.from8(s8)))
