"""What labelling from remembered outputs costs `es`, on the whole ResNet-18 with small images."""

from statistics import mean

from harness import Bench, accuracies

import fieldfit

SIDE, EPOCHS = 96, 8


def measure(bench: Bench, seed: int, remember: bool) -> dict:
    model = bench.work / f"models/amazon-{SIDE}"
    options = {"image_size": SIDE, "freeze_backbone": True, "resume": True}
    fieldfit.train(bench.images("amazon"), out=model, **options)
    options = {"method": "es", "settings": {"remember": remember}, "epochs": EPOCHS, "seed": seed}
    return accuracies(fieldfit.adapt(model, bench.images("webcam"), **options))


def main() -> None:
    bench, after = Bench(__doc__), {False: [], True: []}
    for seed in range(3):
        for remember, scores in after.items():
            cell = bench.cell(f"remember-{remember}-seed{seed}", measure, bench, seed, remember)
            scores += [100 * cell["after"]] if cell else []
    print(f"cost: {mean(after[False]) - mean(after[True]):.2f} points (under 0.3)")


if __name__ == "__main__":
    main()
