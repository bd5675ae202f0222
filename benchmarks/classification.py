"""SHOT, KSHOT, ES and EKS on amazon→webcam and on digits, with default settings and seed 0."""

from pathlib import Path

from harness import Bench, accuracies, files_in, oracle_prior

import fieldfit

METHODS = ("es", "eks", "shot", "kshot")


def with_oracle(method: str, images: Path) -> dict:
    prior = oracle_prior(files_in(images)) if method in ("eks", "kshot") else None
    return {"method": method, "prior": prior, "tolerance": 0}


def office(bench: Bench, plain: bool, method: str, **options: object) -> dict:
    model = bench.work / "models/plain" if plain else bench.model("amazon")
    webcam = bench.images("webcam")
    return accuracies(fieldfit.adapt(model, webcam, **with_oracle(method, webcam), **options))


def digits(bench: Bench, source: str, target: str, method: str) -> dict:
    train = bench.images(target)
    run = fieldfit.adapt(bench.model(source), train, **with_oracle(method, train))
    models = {"before": bench.model(source), "after": run.model}
    test = train.with_name("test")
    return {name: fieldfit.evaluate(model, test)["accuracy"] for name, model in models.items()}


def main() -> None:
    bench = Bench(__doc__)
    for method in METHODS:
        bench.cell(f"frozen-own-{method}", office, bench, False, method, freeze_backbone=True)
        bench.cell(f"frozen-plain-{method}", office, bench, True, method, freeze_backbone=True)
        bench.cell(f"mnist-usps-{method}", digits, bench, "mnist", "usps", method)
        bench.cell(f"usps-mnist-{method}", digits, bench, "usps", "mnist", method)
    bench.cell("whole-own-es", office, bench, False, "es")
    bench.cell("whole-plain-es", office, bench, True, "es", epochs=3)


if __name__ == "__main__":
    main()
