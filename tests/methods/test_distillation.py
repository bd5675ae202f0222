import pytest
import torch
from torch.distributions import Categorical

import fieldfit
from fieldfit._methods.shot import e_transda, transda
from fieldfit._tasks.classification.task import Classification
from fieldfit.parts import Outputs, Setup, Step, Targets


@pytest.mark.parametrize(("method", "gamma"), [(transda, 0), (e_transda, 1)])
def test_the_terms_read_hard_and_soft_labels(method, gamma):
    logits, soft = torch.tensor([[2.0, 0, -1]]), torch.tensor([[0.5, 0.3, 0.2]])
    step = Step({"target": Outputs(logits)}, {"target": Targets(soft)})
    labelled, _, distillation = method(Setup(Classification(), "abc")).terms
    student = Categorical(logits.exp() + gamma)
    assert distillation.loss(step) == pytest.approx(float(-(soft * student.logits).sum() / 3))
    hard = 0.337515 + 0.5 * 0.076727 if gamma else float(-student.logits[0, 0])
    assert labelled.loss(step) == pytest.approx(hard, abs=1e-5)


def test_the_hybrid_trains_adapts_and_reopens_without_its_parts(digits, tmp_path):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    transformers.ViTModel(transformers.ViTConfig(num_hidden_layers=1, **sizes)).save_pretrained(
        tmp_path / "vit"
    )
    options = {
        "arch": f"hybrid:test_resnet+{tmp_path / 'vit'}",
        "pretrained": False,
        "image_size": 64,
    }
    source = fieldfit.train(digits / "few", out=tmp_path / "model", epochs=1, **options)
    (tmp_path / "vit").rename(tmp_path / "gone")
    run = fieldfit.adapt(
        tmp_path / "model", digits / "few", out=tmp_path / "run", method="e-transda", epochs=1
    )
    before, after = (model.network.backbone.state_dict() for model in (source, run.model))
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"cnn", "vit"}
    assert not any("position" in name or "cls_token" in name for name in after)
    assert fieldfit.predict(tmp_path / "run", digits / "few")["label"].equals(
        run.predictions["label"]
    )
