"""ES as one would write it in ordinary PyTorch: a DataLoader, SGD, and a pass to label each epoch.

It shares only the formulas with fieldfit.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import normalize, pad
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from fieldfit._core.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from fieldfit._losses import calibrated_log_softmax, evidential_kl, evidential_nll, information_loss
from fieldfit._methods.shot import centroid_distances

BATCH, WORKERS = 64, 2


class Images(Dataset):
    def __init__(self, files: list[Path], *steps: Callable) -> None:
        scaled = [transforms.ToTensor(), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)]
        self.files, self.transform = files, transforms.Compose([*steps, *scaled])

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.open(self.files[index]).convert("RGB")), index


@torch.no_grad()
def describe(network: nn.Module, loader: DataLoader, device: str) -> tuple[Tensor, Tensor]:
    network.eval()
    features = torch.cat([network.neck(network.backbone(x.to(device))) for x, _ in loader])
    return features, network.head(features)


def adapt_plainly(
    network: nn.Module, files: list[Path], epochs: int, device: str, on_epoch: Callable[[], None]
) -> Tensor:
    """Returns each file's class."""
    torch.manual_seed(0)
    crop = transforms.Resize((256, 256)), transforms.RandomCrop(224)
    training = Images(files, *crop, transforms.RandomHorizontalFlip())
    options = {"num_workers": WORKERS, "pin_memory": device != "cpu"}
    batches = DataLoader(training, BATCH, shuffle=True, **options)
    plain = DataLoader(Images(files, transforms.Resize((224, 224))), BATCH, **options)
    network.to(device).head.requires_grad_(False)
    groups = [{"params": network.backbone.parameters(), "lr": 1e-3}]
    groups += [{"params": network.neck.parameters(), "lr": 1e-2}]
    optimiser = torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=1e-3)
    steps = epochs * len(batches)
    decay = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda t: (1 + 10 * t / steps) ** -0.75)
    for _ in range(epochs):
        on_epoch()
        features, logits = describe(network, plain, device)
        directions = normalize(pad(features, (0, 1), value=1))
        labels = centroid_distances(directions, logits.softmax(1)).argmin(1)
        network.train()
        for pixels, indices in batches:
            logits, own = network(pixels.to(device, non_blocking=True)), labels[indices]
            fit = evidential_nll(logits, own, 1.0) + 0.5 * evidential_kl(
                logits, own, 1.0, "printed"
            )
            loss = 0.3 * fit.mean() + information_loss(calibrated_log_softmax(logits, 1.0))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            decay.step()
    return describe(network, plain, device)[1].argmax(1).cpu()
