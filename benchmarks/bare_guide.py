"""The least that gives a classifier on DINOv2: embed a folder's images, and fit a head to 50."""

import sys
from pathlib import Path

import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from transformers import AutoImageProcessor, AutoModel

files = sorted(file for file in Path(sys.argv[1]).rglob("*") if file.is_file())
prepare = AutoImageProcessor.from_pretrained("facebook/dinov2-small")
network, rows = AutoModel.from_pretrained("facebook/dinov2-small").eval(), []
with torch.no_grad():
    for start in range(0, len(files), 16):
        images = [Image.open(file).convert("RGB") for file in files[start : start + 16]]
        rows.append(network(**prepare(images, return_tensors="pt")).pooler_output)
features, step = torch.cat(rows), len(files) // 50
head = LogisticRegression(max_iter=1000)
head.fit(features[::step], [file.parent.name for file in files[::step]]).predict(features)
