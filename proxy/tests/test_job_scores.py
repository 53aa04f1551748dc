"""`awning job scores`: every sample that has a loss, as CSV."""

import csv
import io

from samples import Job, chunks, lay_out, write


def rows_of(proxy, job):
    reply = proxy.admin("GET", f"/scores?job={job.name}").ok()
    assert reply.headers["content-type"].startswith("text/csv")
    return list(csv.DictReader(io.StringIO(reply.body.decode(), newline="")))


def test_all_reported_samples_come_hardest_first(serve, root):
    proxy, keys = serve(root), [f"{number:05}" for number in range(10_000)]
    job = Job(proxy.s3, lay_out(root, []), keys=keys)
    assert proxy.cli("job", "scores", job.name).stdout == "key,loss,score,draws\n"
    job.plan(0, ids=[7] * 3 + [8])
    for ids in chunks(list(range(9000)), 1000):
        job.report(ids, [at - 7.5 for at in ids])
    rows = rows_of(proxy, job)
    assert [row["key"] for row in rows] == keys[8999::-1]
    assert (rows[0]["loss"], rows[0]["score"]) == ("8991.5", "1.0")
    assert [(row["loss"], row["draws"]) for row in rows[-9:-6]] == [
        ("0.5", "1"),
        ("-0.5", "3"),
        ("-1.5", "0"),
    ]
    assert len(proxy.cli("job", "scores", job.name).stdout.splitlines()) == 9001


def test_keys_stay_text_in_a_spreadsheet(serve, root):
    formulas, others = ["=1+1", "+a", "-b", "@c", "\td"], ['say "a,b"', "two\nlines", "café"]
    proxy, keys = serve(root), formulas + others
    job = Job(proxy.s3, write(root, "data", dict.fromkeys(keys, b"x")), keys=keys)
    job.report(list(range(8)), list(range(8, 0, -1)))
    assert [row["key"] for row in rows_of(proxy, job)] == [f"'{it}" for it in formulas] + others


def test_a_wrong_request_names_the_cause(serve, root):
    proxy = serve(root, admin_token="secret")
    unknown, as_json = (proxy.cli("job", "scores", "nobody", *flags) for flags in ([], ["--json"]))
    assert (unknown.returncode, "nobody" in unknown.stderr) == (1, True)
    assert (as_json.returncode, "CSV" in as_json.stderr) == (2, True)
    assert "job" in proxy.admin("GET", "/scores").json()["error"]["message"]
    proxy.admin_token = None
    assert [proxy.admin("GET", f"/{it}?job=a").status for it in ("scores", "jobs")] == [401, 401]
