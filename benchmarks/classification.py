"""amazon→webcam with ResNet-18, default settings and seed 0: fieldfit's own model, and a user's."""

from harness import Bench, accuracies, files_in, oracle_prior

import fieldfit
from fieldfit._engine.devices import choose_device, has_bfloat16


def office(bench: Bench, plain: bool, method: str, **options: object) -> dict:
    model = bench.work / "models/plain" if plain else bench.model("amazon")
    webcam = bench.images("webcam")
    prior = oracle_prior(files_in(webcam)) if method in ("eks", "kshot") else None
    run = fieldfit.adapt(model, webcam, method=method, prior=prior, tolerance=0, **options)
    return accuracies(run.predictions)


def main() -> None:
    bench = Bench(__doc__)
    for method in ("es", "eks", "shot", "kshot", "auto"):
        bench.cell(f"frozen-own-{method}", office, bench, False, method, freeze_backbone=True)
        bench.cell(f"frozen-plain-{method}", office, bench, True, method, freeze_backbone=True)
    bench.cell("whole-plain-auto", office, bench, True, "auto")
    for seed in range(3):  # which also shows what remembered outputs and 16 bits cost
        for remember in (True, False):
            options = {"epochs": 5, "seed": seed, "settings": {"remember": remember}}
            name = f"whole-plain-es-remember={remember}-seed{seed}"
            bench.cell(name, office, bench, True, "es", **options)
        options = {"epochs": 5, "seed": seed, "bfloat16": True}
        if has_bfloat16(choose_device("auto")):
            bench.cell(f"whole-plain-es-bfloat16-seed{seed}", office, bench, True, "es", **options)


if __name__ == "__main__":
    main()
