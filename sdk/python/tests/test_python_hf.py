"""`awning.hf.Trainer`, with tiny models that are made from a configuration."""

import pytest
import torch
import transformers
from accelerate.state import AcceleratorState, GradientState
from samples import lay_out, numbered
from trainer import number_of

import awning

COUNT = 18
SIZES = {"vocab_size": 32, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def text(key, body):
    """Its last labels are ignored, so that samples differ in length."""
    number = number_of(key, body)
    tokens = [number, *((number * at) % 31 for at in range(1, 8))]
    return {"input_ids": tokens, "labels": tokens[: 4 + number % 4] + [-100] * (4 - number % 4)}


def labelled(key, body):
    return text(key, body) | {"labels": number_of(key, body) % 3}


def measured(key, body):
    return text(key, body) | {"labels": number_of(key, body) / COUNT}


def language_model():
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(intermediate_size=8, **SIZES))


def classifier(labels=3):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        intermediate_size=8, pad_token_id=31, num_labels=labels, **SIZES
    )
    return transformers.LlamaForSequenceClassification(config)


@pytest.fixture
def make(proxy, origin, tmp_path):
    url = f"s3://{lay_out(origin, numbered(COUNT))}"

    def trainer(model, decode, arguments=(), kind=awning.hf.Trainer, **options):
        settings = {
            "per_device_train_batch_size": 2,
            "gradient_accumulation_steps": 2,
            "num_train_epochs": 1,
            "optim": "sgd",
            "learning_rate": 0.1,
            "use_cpu": True,
            "disable_tqdm": True,
            "dataloader_pin_memory": False,
            "save_strategy": "no",
        }
        args = transformers.TrainingArguments(tmp_path, **settings | dict(arguments))
        data = awning.Dataset(url, decode)
        return kind(model, args, train_dataset=data, eval_dataset=data, **options)

    yield trainer
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.mark.parametrize(("build", "decode"), [(language_model, text), (classifier, labelled)])
def test_each_samples_own_loss_is_reported_under_accumulation(proxy, make, build, decode):
    trainer = make(build(), decode, {"learning_rate": 0}, job="hf")
    trainer.train()
    reported = proxy.admin("GET", "/jobs/hf").ok().json()["hardest"]
    assert len(reported) == COUNT
    for sample in reported:
        inputs = transformers.default_data_collator(
            [trainer.train_dataset[int(sample["key"][-6:])]]
        )
        assert sample["loss"] == pytest.approx(trainer.model(**inputs).loss.item(), rel=1e-5)


def test_in_one_order_it_trains_and_evaluates_as_the_plain_trainer_does(make):
    arguments = {"train_sampling_strategy": "sequential", "eval_strategy": "steps", "eval_steps": 2}
    kinds = (awning.hf.Trainer, transformers.Trainer)
    ours, theirs = (make(language_model(), text, arguments, kind) for kind in kinds)
    ours.train(), theirs.train()
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict())
    assert ours.evaluate()["eval_loss"] == pytest.approx(theirs.evaluate()["eval_loss"])


def test_the_plans_weights_scale_each_samples_gradient(make):
    trainer = make(classifier(), labelled, sampling="uniform")
    batch = next(
        awning.DataLoader(trainer.train_dataset, 2, collate_fn=trainer.data_collator).batches()
    )
    batch.weights = torch.tensor([0.5, 1.5])
    trainer._batch, weights = batch, trainer.model.score.weight
    [found] = torch.autograd.grad(trainer.compute_loss(trainer.model, batch.data), weights)
    logits = trainer.model(batch.data["input_ids"]).logits
    losses = torch.nn.functional.cross_entropy(logits, batch.data["labels"], reduction="none")
    torch.testing.assert_close(
        found, *torch.autograd.grad((losses * batch.weights).mean(), weights)
    )


def test_another_loss_trains_without_reports(proxy, make, caplog):
    trainer = make(classifier(labels=1), measured, job="regression")
    assert trainer.train().global_step == 5
    assert proxy.admin("GET", "/jobs/regression").ok().json()["scored"] == 0
    assert caplog.text.count("none is reported") == 1


@pytest.mark.parametrize("step", [5, 7])
def test_a_resumed_run_ends_with_the_same_weights(proxy, make, tmp_path, step):
    arguments = {"num_train_epochs": 3, "save_strategy": "steps", "save_steps": 1}
    whole = make(language_model(), text, arguments, sampling="uniform")
    whole.train()
    reported = proxy.metric("awning_importance_samples_total")
    again = make(language_model(), text, arguments, sampling="uniform")
    again.train(resume_from_checkpoint=str(tmp_path / f"checkpoint-{step}"))
    left = 2 * COUNT - 4 * (step - 5)
    assert proxy.metric("awning_importance_samples_total") == reported + left
    torch.testing.assert_close(again.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_a_bad_sample_can_be_skipped(proxy, make):
    def damaged(key, body):
        return labelled(key, body[::-1] if key.endswith("07") else body)

    trainer = make(classifier(), damaged, on_error="skip", job="skipping")
    assert trainer.train().global_step == 5
    assert trainer.loader.skipped == ["train/000007"]
    assert proxy.admin("GET", "/jobs/skipping").ok().json()["scored"] == COUNT - 1


def test_a_run_that_skips_whole_batches_keeps_its_steps_and_resumes_exactly(make, tmp_path):
    def damaged(key, body):
        return labelled(key, body[::-1] if key.endswith(("03", "07")) else body)

    arguments = {
        "per_device_train_batch_size": 1,
        "num_train_epochs": 3,
        "save_strategy": "steps",
        "save_steps": 17,
    }
    options = {"on_error": "skip", "sampling": "uniform"}
    whole, again = (make(classifier(), damaged, arguments, **options) for _ in range(2))
    whole.train()
    again.train(resume_from_checkpoint=str(tmp_path / "checkpoint-17"))
    torch.testing.assert_close(again.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert whole.state.global_step == 3 * COUNT // 2
