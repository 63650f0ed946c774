import numpy as np
import pytest
import torch

from constrain import apply_bitmask

TORCH_TYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
# (logits, words): exact, a partial last word, a mask that is too short by a word and by many.
SIZES = [(128, 4), (100, 4), (129, 4), (400, 4), (1, 1)]


def random_case(width, words):
    rng = np.random.default_rng(width)
    rows = rng.integers(-(2**31), 2**31, (3, words), dtype=np.int32)
    rows[1, 0], rows[2, 0], rows[2, -1] = -1, 0, -(2**31)
    allowed = [[t < 32 * words and bool(int(row[t // 32]) >> t % 32 & 1) for t in range(width)] for row in rows]
    return rng.normal(size=(3, width)), rows, np.array(allowed)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_numpy(dtype, size):
    values, rows, allowed = random_case(*size)
    expected = np.where(allowed, values, -np.inf).astype(dtype)
    batch, single = values.astype(dtype), values[0].astype(dtype)
    apply_bitmask(batch, rows)
    apply_bitmask(single, torch.from_numpy(rows[0]))
    assert np.array_equal(batch, expected)
    assert np.array_equal(single, expected[0])


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", TORCH_TYPES)
@pytest.mark.parametrize("by_torch_operations", [False, True])
def test_torch(dtype, size, by_torch_operations):
    values, rows, allowed = random_case(*size)
    expected = torch.tensor(np.where(allowed, values, -np.inf)).to(dtype)
    # Logits with a gradient take the same path as logits on an accelerator.
    batch = torch.tensor(values, requires_grad=by_torch_operations).to(dtype).clone()
    single = batch[0].clone()
    apply_bitmask(batch, rows)
    apply_bitmask(single, torch.from_numpy(rows[0]))
    assert torch.equal(batch, expected)
    assert torch.equal(single, expected[0])


def test_no_gradient_reaches_a_masked_logit():
    values, rows, allowed = random_case(129, 4)
    leaf = torch.tensor(values, requires_grad=True)
    logits = leaf.clone()
    apply_bitmask(logits, rows)
    logits.backward(torch.ones_like(logits))
    assert np.array_equal(leaf.grad.numpy(), allowed)


@pytest.mark.parametrize("dtype", TORCH_TYPES)
@pytest.mark.parametrize("mask_on_device", [False, True])
def test_logits_on_a_device_are_never_read_by_the_host(dtype, mask_on_device):
    logits = torch.empty(3, 400, dtype=dtype, device="meta")  # Any copy out of a meta tensor raises.
    _, rows, _ = random_case(400, 4)
    apply_bitmask(logits, torch.from_numpy(rows).to("meta") if mask_on_device else rows)
    assert logits._version > 0


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_a_strided_view_is_masked_in_place(convert):
    values, rows, allowed = random_case(100, 4)
    whole = convert(np.stack([values, values], axis=-1))
    apply_bitmask(whole[:, :, 1], rows)
    assert np.array_equal(whole[:, :, 0].tolist(), values)
    assert np.array_equal(whole[:, :, 1].tolist(), np.where(allowed, values, -np.inf))


def test_nan_and_infinity_are_masked_like_any_value():
    logits = np.array([np.nan, np.nan, np.inf, np.inf], dtype=np.float32)
    apply_bitmask(logits, np.array([0b0101, 0, 0], dtype=np.int32))
    assert np.array_equal(logits, [np.nan, -np.inf, np.inf, -np.inf], equal_nan=True)


ROW = np.ones(2, dtype=np.int32)


@pytest.mark.parametrize(
    ("logits", "rows", "error", "message"),
    [
        ([0.0] * 64, ROW, TypeError, "logits: list"),
        (np.zeros(64), [1, 1], TypeError, "rows: list"),
        (np.zeros(64, dtype=np.int32), ROW, TypeError, "logits: its elements are int32"),
        (np.zeros(64, dtype=np.dtype(np.float32).newbyteorder()), ROW, TypeError, "byte order"),
        (torch.zeros(64), torch.ones(64, dtype=torch.bool), TypeError, "rows: its elements are bool"),
        (np.zeros(64), ROW.astype(np.int64), TypeError, "rows: its elements are int64"),
        (torch.zeros(1, 1, 64), ROW, ValueError, r"shape is \(1, 1, 64\)"),
        (np.zeros((2, 64)), ROW, ValueError, "1 for 2 rows"),
        (np.zeros(32), ROW, ValueError, "past the 32 logits"),
        (np.broadcast_to(0.0, 64), ROW, ValueError, "read-only"),
        (torch.zeros(64).expand(2, 64), np.stack([ROW, ROW]), ValueError, "share memory"),
    ],
)
def test_bad_arguments(logits, rows, error, message):
    with pytest.raises(error, match=message):
        apply_bitmask(logits, rows)
