"""`TokenDataset`, and plans that come in pieces."""

import io
import struct
from itertools import islice

import numpy as np
import pytest
import torch
from samples import unique, write
from trainer import flat, in_plan_order, through_a_file

import awning
from harness import MIB

BILLION = 10**9


def upload(origin, files):
    return f"s3://{write(origin, unique('data'), files)}"


def npy(tokens):
    buffer = io.BytesIO()
    np.save(buffer, tokens)
    return buffer.getvalue()


def megatron_index(lengths):
    """For sequences of int32 tokens, each one document."""
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 4, len(lengths), len(lengths) + 1)
    offsets = np.cumsum([0, *lengths[:-1]], dtype="<i8") * 4
    documents = np.arange(len(lengths) + 1, dtype="<i8")
    return header + np.array(lengths, "<i4").tobytes() + offsets.tobytes() + documents.tobytes()


@pytest.mark.parametrize("stride", [None, 3, 11])
@pytest.mark.parametrize("kind", ["raw", "npy", "megatron"])
def test_samples_start_every_stride_and_never_span_two_files(proxy, origin, kind, stride):
    corpus = [
        np.arange(first, first + size, dtype="<i4") for first, size in ((0, 50), (99, 5), (200, 24))
    ]
    files = {}
    for number, tokens in enumerate(corpus):
        if kind == "npy":
            files[f"{number}.npy"] = npy(tokens)
        else:
            files[f"{number}.bin"] = tokens.tobytes()
        if kind == "megatron":
            files[f"{number}.idx"] = megatron_index([2, len(tokens) - 2])
    dtype = np.int32 if kind == "raw" else None
    data = awning.TokenDataset(upload(origin, files), 8, dtype=dtype, stride=stride)
    expected = [it[at : at + 8] for it in corpus for at in range(0, len(it) - 7, stride or 8)]
    np.testing.assert_array_equal(list(data), expected, strict=True)
    assert data[0].flags.writeable
    assert data.keys[-1] == f"2.{'npy' if kind == 'npy' else 'bin'}#{16 // (stride or 8)}"


def test_bad_files_are_refused_by_name_before_training(proxy, origin):
    for files, dtype, message in (
        ({"raw.bin": bytes(64)}, None, "dtype"),
        ({"odd.bin": bytes(63)}, "uint16", r"odd\.bin"),
        ({"wide.npy": npy(np.arange(64))}, "uint16", r"wide\.npy"),
        ({"real.npy": npy(np.zeros(64))}, None, r"real\.npy"),
    ):
        with pytest.raises(awning.AwningError, match=message):
            awning.TokenDataset(upload(origin, files), 8, dtype=dtype)


def test_a_stream_epoch_gives_each_sample_once_in_few_requests(small_proxy, origin):
    tokens = np.arange(1 << 19, dtype="<u4").reshape(4, -1)
    url = upload(origin, {f"{number}.bin": it.tobytes() for number, it in enumerate(tokens)})
    data = awning.TokenDataset(url, 32, dtype="uint32")
    loader = awning.DataLoader(data, 256, sampling="stream", num_workers=1)
    drawn = torch.cat([batch.long() for batch in loader])
    assert drawn[:, 0].tolist() != sorted(drawn[:, 0].tolist())
    assert torch.equal(drawn[drawn[:, 0].argsort()].flatten(), torch.arange(1 << 19))
    assert loader.stats["origin_requests"] < len(data) / 8


@pytest.fixture(scope="module")
def billion(origin):
    """A billion samples of 16 tokens, in files that are one hole each."""
    bucket = write(origin, unique("data"), {})
    for number in range(10):
        with open(origin / bucket / f"{number}.bin", "wb") as file:
            file.truncate(BILLION // 10 * 16 * 2)
    return f"s3://{bucket}"


def ids_of(loaders, steps):
    ranks = [islice(loader.batches(), steps) for loader in loaders]
    return in_plan_order([[batch.ids.tolist() for batch in batches] for batches in ranks])


@pytest.mark.parametrize("shape", ["whole", "split", "mix"])
def test_a_billion_samples_resume_exactly_from_a_small_checkpoint(
    serve, origin, billion, monkeypatch, shape
):
    def ranks(world, batch_size):
        data = awning.TokenDataset(billion, 16, dtype="uint16", client=awning.Client(proxy.url))
        assert (len(data), data.keys[-1]) == (BILLION, "9.bin#99999999")
        cuts = (range(BILLION - 5000), range(BILLION - 5000, BILLION))
        most, rest = (torch.utils.data.Subset(data, cut) for cut in cuts)
        chosen = {"whole": data, "split": most, "mix": awning.Mix([(most, 9), (rest, 1)])}[shape]
        options = {"sampling": "stream", "run": shape, "world": world}
        return [awning.DataLoader(chosen, batch_size, rank=r, **options) for r in range(world)]

    monkeypatch.setattr("awning._feed._PIECE", 500)
    proxy = serve(origin, memory="256MiB")
    loaders = ranks(2, 60)
    done = ids_of(loaders, 5)
    saved = io.BytesIO()
    torch.save(loaders[0].state_dict(), saved)
    assert saved.tell() < 16 * MIB
    state = through_a_file(loaders[0].state_dict())
    for loader in loaders:
        loader.set_epoch(0)
    expected = ids_of(loaders, 20)
    assert (expected[:600], len(set(expected))) == (done, 2400)
    assert proxy.resident_peak() < 1024 * MIB

    proxy.restart()
    loaders = ranks(3, 40)
    for loader in loaders:
        loader.load_state_dict(state)
    assert ids_of(loaders, 15) == expected[600:]


def test_pieces_stay_those_of_the_same_plan_through_a_restart(serve, origin, billion, monkeypatch):
    monkeypatch.setattr("awning._feed._PIECE", 100)
    proxy = serve(origin)
    data = awning.TokenDataset(billion, 16, dtype="uint16", client=awning.Client(proxy.url))
    loader = awning.DataLoader(data, 50, sampling="stream")
    expected = ids_of([loader], 8)
    loader.set_epoch(0)
    batches = []
    for batch in islice(loader.batches(), 8):
        assert batch.report(torch.ones(50)) == 1
        batches.append(batch.ids.tolist())
        if len(batches) == 2:
            proxy.flags["memory"] = "32MiB"
            proxy.restart()
    assert flat(batches) == expected


def test_a_job_gives_its_plan_in_pieces(proxy, billion):
    job = awning.Client().job(
        "pieces", billion, format="tokens", length=16, dtype="uint16", sampling="stream"
    )
    whole = job.plan(0, rank=1, world=2, count=20)
    second = job.plan(0, rank=1, world=2, start=20, count=10)
    assert (whole.draws, list(second.ids)) == (BILLION, list(whole.ids[10:]))
    assert job.read(second.ids) == [bytes(32)] * 10
