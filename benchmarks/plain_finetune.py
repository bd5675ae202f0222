"""Fine-tune a timm ResNet-18 with no fieldfit in sight, to stand for a model that a user brings.

Usage: python benchmarks/plain_finetune.py CLASS_FOLDERS OUT
"""

import sys

import timm
import torch
from torchvision import datasets, transforms

EPOCHS, SIDE = 3, 112  # small images, so that whole-network runs take minutes on a CPU


def main(images: str, out: str) -> None:
    torch.manual_seed(0)
    augment = transforms.Compose(
        [
            transforms.RandomResizedCrop(SIDE, scale=(0.6, 1.0)),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
        ]
    )
    folder = datasets.ImageFolder(images, augment)
    loader = torch.utils.data.DataLoader(folder, batch_size=32, shuffle=True, drop_last=True)
    network = timm.create_model("resnet18.a1_in1k", True, num_classes=len(folder.classes))
    network.to(memory_format=torch.channels_last).train()
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, EPOCHS * len(loader))
    for epoch in range(EPOCHS):
        for pixels, labels in loader:
            loss = torch.nn.functional.cross_entropy(network(pixels), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}", flush=True)
    network.to(memory_format=torch.contiguous_format)
    network.pretrained_cfg |= {"input_size": (3, SIDE, SIDE), "test_input_size": (3, SIDE, SIDE)}
    timm.models.save_for_hf(network, out, {"label_names": folder.classes}, safe_serialization=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
