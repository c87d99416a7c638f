"""The packed path against the stock model on padded batches. `make check-gpu` runs this on every GPU."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import BertConfig, BertForMaskedLM

import reference
import tiny
from budwood.data.packing import pack
from budwood.errors import TrainingError
from budwood.models.attention import flash_is_available
from budwood.models.cpu_attention import LENGTH_STEP, CpuAttention
from budwood.models.dropout import cpu_dropout, kept_at_random
from budwood.models.packed import PackedModel
from budwood.training import losses, vocabulary_loss
from budwood.training.equality import Reference

LENGTHS = [64, 5, 33, 17, 3, 50]  # 64 is the tiny models' limit


def random_batch(config, lengths=LENGTHS, masked=0.2, seed=0):
    rng = np.random.default_rng(seed)
    sequences = []
    for length in lengths:
        ids, labels = rng.integers(5, config.vocab_size, size=(2, length))
        types = (np.arange(length) > length // 2) * (config.type_vocab_size - 1)
        sequences.append((ids, types, np.where(rng.random(length) < masked, labels, -100)))
    return pack(sequences, [(-100, 0, 1, 2)[index % 4] for index in range(len(lengths))])


def mean(term, batch):
    return term.total / batch.counts[term.over]


def assert_same(actual, actual_parameters, expected, expected_parameters, tolerance):
    assert actual.item() == pytest.approx(expected.item(), rel=tolerance)
    ours, theirs = reference.gradients(actual, actual_parameters), reference.gradients(expected, expected_parameters)
    assert ours.keys() == theirs.keys()
    assert reference.error(ours, theirs) < tolerance


def check_herbert_terms(stock, batch, device, tolerance, prepare=lambda model: None):
    model = PackedModel(copy.deepcopy(stock), order_head=True).eval()
    pooler, head = copy.deepcopy(model.pooler), copy.deepcopy(model.order_head)
    parameters = dict(stock.named_parameters())
    parameters |= dict(pooler.named_parameters("bert.pooler.dense"))
    parameters |= dict(head.named_parameters("cls.sso.sso_relationship"))
    prepare(model.to(device))
    for name, expected in reference.herbert_terms(stock, pooler, head, batch).items():
        term = {"mlm": losses.masked_lm, "sso": losses.sentence_order}[name](model.encode(batch.to(device)))
        ours = model.stored_parameters()
        mean(term, batch).backward()
        gradients = {key: parameter.grad for key, parameter in ours.items() if parameter.grad is not None}
        assert mean(term, batch).item() == pytest.approx(expected.item(), rel=tolerance)
        assert reference.error(gradients, reference.gradients(expected, parameters)) < tolerance
        model.zero_grad()
    return model


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Several uneven chunks and blocks, as a real vocabulary has."""
    for device in ("cpu", "cuda"):
        monkeypatch.setitem(vocabulary_loss.CHUNK_LOGITS, device, 20_000)
    monkeypatch.setattr(vocabulary_loss, "CPU_BLOCK_LOGITS", 7000)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_mlm_and_sso_equal_the_stock_model(family, device):
    stock = tiny.source_model(family, vocab_size=901)
    check_herbert_terms(stock, random_batch(stock.config), device, 1e-4)


@pytest.mark.parametrize("positions", ["all", "masked"])
@pytest.mark.parametrize("family", ["roberta", "bert"])  # BERT's teacher must be given the token types
def test_distillation_terms_equal_the_naive_ones(family, positions, device):
    teacher = tiny.source_model(family, vocab_size=901)
    student = tiny.source_model(family, seed=1, vocab_size=901, num_hidden_layers=2, num_attention_heads=4)
    batch = random_batch(teacher.config)
    expected = reference.distillation_terms(student, teacher, batch, 3.0, positions)
    model, row = PackedModel(copy.deepcopy(student)).to(device).eval(), batch.to(device)
    with torch.no_grad():
        taught = PackedModel(copy.deepcopy(teacher)).to(device).encode(row)
    output = model.encode(row)
    terms = {
        "kl": losses.kl_divergence(output, taught, 3.0, positions),
        "mlm": losses.masked_lm(output),
        "cosine": losses.cosine_distance(output, taught),
    }
    for name, term in terms.items():
        assert_same(
            mean(term, batch), model.stored_parameters(), expected[name], dict(student.named_parameters()), 1e-4
        )

    inputs = reference.pad(batch, teacher.config.pad_token_id)
    same = student(**inputs).logits.argmax(-1) == teacher(**inputs).logits.argmax(-1)
    measures = losses.teacher_measures(output, taught)
    assert measures["agreement"].total == same[inputs["labels"] != -100].sum()
    assert losses.teacher_measures(output, output)["agreement"].total == batch.counts["masked"]
    assert mean(measures["teacher_mlm"], batch).item() == pytest.approx(teacher(**inputs).loss.item(), rel=1e-4)


def test_kl_never_holds_all_the_logits():
    class Largest(TorchDispatchMode):
        rows = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **(kwargs or {}))
            if (
                isinstance(result, torch.Tensor)
                and result.dim() == 2
                and result.shape[1] >= 900 > result.shape[0] != 48
            ):
                self.rows = max(self.rows, len(result))
            return result

    model = PackedModel(tiny.source_model("roberta"))
    output = model.encode(random_batch(model.config).to("cpu"))
    with Largest() as largest:
        losses.kl_divergence(output, output, 2.0).total.backward()
    assert largest.rows == 20_000 // 904 < sum(LENGTHS)


@pytest.mark.parametrize("first", ["hidden", "order_logits"])
def test_reading_the_output_without_gradients_first_does_not_cut_the_losss(first):
    model = PackedModel(tiny.source_model("bert"), order_head=True)
    batch = random_batch(model.config).to("cpu")
    read, untouched = model.encode(batch), model.encode(batch)
    with torch.no_grad():
        getattr(read, first)
    ours, theirs = (losses.masked_lm(one).total + losses.sentence_order(one).total for one in (read, untouched))
    assert_same(ours, model.stored_parameters(), theirs, model.stored_parameters(), 1e-5)


def test_a_batch_with_nothing_masked_has_zero_loss_and_gradients(device):
    model = PackedModel(tiny.source_model("bert")).to(device)
    loss = losses.masked_lm(model.encode(random_batch(model.config, masked=0).to(device))).total
    loss.backward()
    assert loss == 0
    assert all(parameter.grad.abs().max() == 0 for parameter in model.parameters())


@pytest.fixture
def flash_kernel(device):
    """On a CPU, a naive stand-in for the CUDA kernel. It shows that the call, its backward and its compiling hold."""
    if device != "cpu":
        yield
        return

    def attend(query, key, value, boundaries, scale):
        lengths = boundaries.diff().tolist()
        pieces = (states.transpose(0, 1).split(lengths, dim=1) for states in (query, key, value))
        outputs = [scaled_dot_product_attention(*piece, scale=scale) for piece in zip(*pieces, strict=True)]
        return torch.cat(outputs, dim=1).transpose(0, 1).contiguous()

    def forward(query, key, value, starts, key_starts, longest, key_longest, dropout, causal, debug, scale=None, **_):
        assert starts.dtype == torch.int32 and longest >= starts.diff().max() and not causal and query.dim() == 3
        state = torch.zeros(2, dtype=torch.uint64), torch.zeros((), dtype=torch.uint64)
        return attend(query, key, value, starts, scale), torch.zeros(query.shape[1::-1]), *state, query.new_empty(0)

    def backward(gradient, query, key, value, output, lse, starts, *_, scale=None, **__):
        gradients = [torch.empty_like(states) for states in (query, key, value)]
        for start, end in zip(starts[:-1].tolist(), starts[1:].tolist(), strict=True):
            q, k, v, g = (states[start:end].transpose(0, 1) for states in (query, key, value, gradient))
            weights = (q @ k.mT * scale).softmax(-1)
            scores = weights * (g @ v.mT - (weights * (g @ v.mT)).sum(-1, keepdim=True)) * scale
            for whole, part in zip(gradients, (scores @ k, scores.mT @ q, weights.mT @ g), strict=True):
                whole[start:end] = part.transpose(0, 1)
        return tuple(gradients)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", forward, "CPU")
        library.impl("_flash_attention_backward", backward, "CPU")
        yield


@pytest.mark.parametrize("flash", [True, False])
def test_compiled_layers_equal_the_stock_model_for_any_row(flash, device, flash_kernel):
    """On a GPU: base's width and length, in the precision that training would use there."""
    torch.manual_seed(0)
    if device == "cpu":
        stock, lengths, half = tiny.source_model("bert"), LENGTHS, False
    else:
        stock = BertForMaskedLM(BertConfig(num_hidden_layers=2, initializer_range=0.05)).eval()
        lengths, half = [512, 5, 333, 128, 3, 200], torch.cuda.get_device_capability(device)[0] >= 8
        if flash and not flash_is_available(torch.device(device), half, stock.config):
            pytest.skip("this GPU has no flash attention")

    def prepare(model):
        Reference.compute(model.stock, random_batch(stock.config, lengths), torch.device(device))  # as a run does
        model.to(torch.bfloat16 if half else torch.float32).use_flash_attention(flash)
        model.compile_layers(backend="aot_eager" if device == "cpu" else "inductor", fullgraph=flash)

    torch.compiler.reset()
    model = check_herbert_terms(stock, random_batch(stock.config, lengths), device, 0.06 if half else 1e-4, prepare)
    # The plain path's graph is cut at attention, and its second half learns only from a second row that rows vary.
    for shorter, may_compile in ((lengths[1:], not flash), (lengths[2:5], False)):
        with torch.compiler.set_stance("default" if may_compile else "fail_on_recompile"):
            model.encode(random_batch(stock.config, shorter).to(device)).hidden.sum().backward()


def test_bf16_is_close_to_the_stock_model(device):
    stock = tiny.source_model("xlm-roberta")
    check_herbert_terms(stock, random_batch(stock.config), device, 0.05, lambda model: model.bfloat16())


def test_attention_dropout_is_applied_and_can_be_switched_off(device):
    model = PackedModel(tiny.source_model("bert", hidden_dropout_prob=0.0)).to(device).train()
    half = device != "cpu" and flash_is_available(torch.device(device), True, model.config)
    model.to(torch.bfloat16 if half else torch.float32).use_flash_attention(half)
    batch = random_batch(model.config).to(device)
    assert not torch.equal(model.encode(batch).hidden, model.encode(batch).hidden)
    model.set_dropout(0.0)
    assert torch.equal(model.encode(batch).hidden, model.encode(batch).hidden)


def test_cpu_dropout_drops_the_right_share_and_keeps_the_mean():
    torch.manual_seed(0)
    first, second = (cpu_dropout(torch.ones(999, 1001), 0.1) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.9])
    assert (first == 0).float().mean().item() == pytest.approx(0.1, abs=0.002)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(0.01, abs=0.001)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5), (torch.bfloat16, 0.02)]
)
@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_cpu_attention_equals_autograd_in_float64(dtype, tolerance, dropout):
    torch.manual_seed(0)
    lengths, heads = [37, 1, 32, 70], 3
    *inputs, by_output = (torch.randn(sum(lengths), heads, 8).to(dtype) for _ in range(4))
    ours, theirs = ([part.to(to, copy=True).requires_grad_() for part in inputs] for to in (dtype, torch.float64))
    torch.manual_seed(1)
    actual = CpuAttention.apply(*ours, lengths, 0.4, dropout)
    torch.manual_seed(1)
    outputs = []
    for query, key, value in zip(*(part.transpose(0, 1).split(lengths, dim=1) for part in theirs), strict=True):
        length = query.shape[1]
        rounded = length + -length % LENGTH_STEP
        kept = torch.from_numpy(kept_at_random(heads * rounded**2, dropout)).view(heads, rounded, rounded)
        outputs.append(((query @ key.mT * 0.4).softmax(-1) * kept[:, :length, :length] / (1 - dropout)) @ value)
    expected = torch.cat(outputs, dim=1).transpose(0, 1)
    actual.backward(by_output)
    expected.backward(by_output.double())
    for got, wanted in [(actual, expected), *((a.grad, b.grad) for a, b in zip(ours, theirs, strict=True))]:
        assert (got - wanted).norm() <= tolerance * wanted.norm()


@pytest.mark.parametrize("autocast", [False, True])
def test_cpu_layers_do_not_keep_the_activations_output(autocast):
    def outputs_kept(lean):
        model, outputs = PackedModel(tiny.source_model("bert")).train(), []
        if lean:
            model.use_cpu_layers()
        for layer in model.stock.bert.encoder.layer:
            layer.output.register_forward_pre_hook(
                lambda _, inputs: outputs.append(StorageWeakRef(inputs[0].untyped_storage()))
            )
        with torch.autocast("cpu", enabled=autocast):
            hidden = model.encode(random_batch(model.config).to("cpu")).hidden
        assert hidden.requires_grad
        return {not output.expired() for output in outputs}

    assert (outputs_kept(lean=False), outputs_kept(lean=True)) == ({True}, {False})


def test_the_cpu_dropout_path_equals_the_stock_model_when_nothing_is_dropped():
    def prepare(model):
        model.train().use_cpu_layers()
        model.set_dropout(1e-9)

    stock = tiny.source_model("bert")
    check_herbert_terms(stock, random_batch(stock.config), "cpu", 1e-4, prepare)


@pytest.mark.parametrize("only", ["hidden_dropout_prob", "attention_probs_dropout_prob"])
@torch.no_grad()
def test_dropout_disturbs_the_states_as_much_as_in_the_stock_model(only, device):
    stock = tiny.source_model("bert", **{"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, only: 0.1})
    batch = random_batch(stock.config, LENGTHS * 40)
    inputs = reference.pad(batch, stock.config.pad_token_id)
    del inputs["labels"]
    calm, shaken = (stock.train(mode).bert(**inputs)[0][inputs["attention_mask"].bool()] for mode in (False, True))
    model = PackedModel(stock).to(device)
    if device == "cpu":
        model.use_cpu_layers()
    elif flash_is_available(torch.device(device), True, model.config):
        model.bfloat16().use_flash_attention(True)
    ours = model.encode(batch.to(device)).hidden.float().cpu()
    assert (ours - calm).norm().item() == pytest.approx((shaken - calm).norm().item(), rel=0.06)


def test_the_check_before_training_notices_attention_across_sequences(device):
    class Leaky(PackedModel):
        def encode(self, batch):
            return super().encode(replace(batch, lengths=[sum(batch.lengths)]))

    stock = tiny.source_model("bert")
    expected = Reference.compute(stock, random_batch(stock.config), torch.device(device))
    assert expected.check(PackedModel(stock), device, half_precision=False) < 1e-4
    with pytest.raises(TrainingError, match="differs from the stock model"):
        expected.check(Leaky(stock), device, half_precision=True)
