import pytest
import timm
import torch
import torchvision

from raydal.errors import InputError
from raydal.nn.blocks import blocks, split
from raydal.nn.pretrained import architecture

MODELS = {
    "resnet18": (8, 64),
    "test_vit": (6, 160),
    "test_convnext": (9, 64),
    "mobilenetv3_small_050": (12, 64),
    "torchvision/resnet18": (8, 64),
    "torchvision/mobilenet_v3_small": (11, 64),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_parts_together_are_the_model_wherever_it_is_split(name):
    model, (count, side) = architecture(name), MODELS[name]
    assert len([*blocks(model)]) == count
    x = torch.randn(2, 3, side, side, generator=torch.Generator().manual_seed(0))
    expected = model(x)
    for frozen in (0, 1, count, -1, -count):
        front, back, shape = split(model, frozen, side)
        between = front(x)
        assert between.shape == (2, *shape) and len(shape) == 3
        torch.testing.assert_close(back(between), expected)
        trained = {*back.parameters()}
        later = [block for block in blocks(model) if {*block.parameters()} <= trained]
        assert later == [*blocks(model)][frozen:]


def test_what_cannot_be_split_is_refused_with_its_cause():
    with pytest.raises(InputError, match="cannot be 9: this model has 8 blocks"):
        split(architecture("resnet18"), 9, 64)
    with pytest.raises(InputError, match="this model has 0 blocks, and with 0 all of it"):
        split(torchvision.models.alexnet(num_classes=2).eval(), -1, 64)
    with pytest.raises(InputError, match=r"backbone\.side cannot be 64 for this model"):
        split(timm.create_model("test_vit", dynamic_img_size=False).eval(), -1, 64)

    class Skipping(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = torch.nn.Sequential(
                *(torchvision.models.resnet.BasicBlock(3, 3) for _ in "ab")
            )

        def forward(self, x):
            return self.blocks(x) + x

    with pytest.raises(InputError, match="do not form one chain"):
        split(Skipping().eval(), 1, 8)
