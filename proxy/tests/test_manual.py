"""The manual's links lead somewhere, it names every setting, and its guides run."""

import io
import os
import re
import subprocess
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from harness import BINARY, REPOSITORY, clean_env, free_port, run_awning, wait_until
from harness.azurite import Azurite
from harness.gcs import Gcs
from harness.hub import Hub
from harness.proxy import BANNER

CODE = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.DOTALL | re.MULTILINE)
IMAGE_FOLDERS = ["train/cat", "train/dog", "val/cat"]
SMALLER = {
    "200GiB": "64MiB",
    "8GiB": "64MiB",
    "2TiB": "64MiB",
    "num_workers=8": "num_workers=1",
    "loader.epoch, 90": "loader.epoch, 1",
    "50257": "16",
}


def pages():
    listed = subprocess.check_output(["git", "ls-files", "*.md"], cwd=REPOSITORY, text=True)
    return [REPOSITORY / name for name in listed.splitlines()]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each file of the repository that the page links to, and the heading in it, if any."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", CODE.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.relative_to(REPOSITORY)}: {target.name}#{anchor}"
        for page in pages()
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links(REPOSITORY / "README.md")}
    assert set((REPOSITORY / "proxy/docs").rglob("*.md")) <= listed


def test_every_flag_of_serve_is_in_the_manual():
    flag = re.compile(r"--[a-z][a-z-]+")
    manual = "".join(page.read_text() for page in pages())
    flags = set(flag.findall(run_awning("serve", "--help").stdout)) - {"--help"}
    assert "--origin" in flags
    assert flags <= set(flag.findall(manual))


def picture():
    Image.new("RGB", (32, 32), "red").save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


def shard():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in {"0.jpg": picture(), "0.cls": b"0"}.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


class Reader:
    """Follows a page as a user would, after `swaps` have made it small and local."""

    def __init__(self, folder, swaps, env):
        self.folder, self.swaps, self.env = folder, swaps, env
        self.exports = ""
        self.proxy = None

    def follow(self, page, proxy=False):
        """Runs the commands in order, and then the unnamed Python blocks as one script."""
        output = script = ""
        if proxy:
            self.serve(self.localise("awning serve --origin s3://\n"))
        for language, block in BLOCK.findall((REPOSITORY / page).read_text()):
            code = self.localise(block)
            if named := re.match(r"# (\w+\.\w+)\n", code):
                (self.folder / named[1]).write_text(code)
            elif language == "python":
                script += code
            elif "awning serve" in code:
                self.serve(code)
            else:
                output += self.shell(code)
            self.exports += "".join(re.findall(r"^export .*\n", code, re.MULTILINE))
        if "DataLoader" in script:
            # conda's PyTorch cannot be loaded after pip's pyarrow, which takes an older libstdc++.
            script = "import torch\n" + script
        (self.folder / "page.py").write_text(script)
        return output + self.shell("python page.py")

    def localise(self, code):
        pattern = "|".join(map(re.escape, self.swaps))
        code = re.sub(pattern, lambda found: self.swaps[found[0]], code)
        assert not re.search(r"s3://(?!\w)", code), "it would reach AWS"
        return code

    def bash(self, code, **options):
        command = ["bash", "-euc", self.exports + code]
        options |= {"stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=clean_env(self.env), **options)

    def shell(self, code):
        code = code.replace("torchrun", f"torchrun --master-port {free_port()}")
        with self.bash(code, stdout=subprocess.PIPE) as process:
            output = process.communicate()[0]
        assert process.returncode == 0, code + output
        assert "Traceback" not in output, code + output
        return output

    def serve(self, code):
        self.stop()
        log = self.folder / "proxy.log"
        with log.open("w") as file:
            self.proxy = self.bash(code.replace("awning serve", "exec awning serve"), stdout=file)
        wait_until(lambda: BANNER.search(log.read_text()) or self.proxy.poll() is not None)
        assert self.proxy.poll() is None, log.read_text()

    def stop(self):
        if self.proxy:
            self.proxy.kill()
            self.proxy.wait()


@pytest.fixture
def reader(tmp_path, root):
    """AWS is a folder here, and the Hub its stand-in."""
    files = {f"imagenet/{it}/{at}.jpg": picture() for it in IMAGE_FOLDERS for at in range(2)}
    files["imagenet/shards/0.tar"] = shard()
    files["imagenet/parquet/0.parquet"] = parquet([{"image": {"bytes": picture()}, "label": 0}])
    files |= {f"text/{corpus}/0.bin": bytes(2 * 17 * 1024) for corpus in ("web", "code")}
    for key, data in files.items():
        (root / key).parent.mkdir(parents=True, exist_ok=True)
        (root / key).write_bytes(data)
    for name in ("bin", "work"):
        (tmp_path / name).mkdir()
    (tmp_path / "bin/awning").symlink_to(BINARY)
    data, admin = (f"127.0.0.1:{free_port()}" for _ in range(2))
    swaps = SMALLER | {f"{host}:8640": data for host in ("127.0.0.1", "0.0.0.0", "PROXY_HOST")}
    swaps |= {
        'start("s3://"': f'start("{root}", linger=0',
        "start()": 'start(linger=0, memory="64MiB")',
        'origin = "s3://"': f'origin = "{root}"',
        "--origin s3://": f"--origin {root}",
        "/var/": f"{tmp_path}/",
    }
    with Hub() as hub:
        hub.commit("OWNER/NAME", {"data/train-0.parquet": parquet([{"text": "row"}] * 40)})
        env = {
            "PATH": os.pathsep.join([str(tmp_path / "bin"), os.environ["PATH"]]),
            "PYTHONPATH": str(REPOSITORY / "sdk/python/src"),
            "HOME": str(tmp_path),
            "XDG_CACHE_HOME": str(tmp_path / "caches"),
            "AWNING_LISTEN": data,
            "AWNING_ADMIN_LISTEN": admin,
            "AWNING_ENDPOINT": f"http://{data}",
            "AWNING_ADMIN": f"http://{admin}",
            "HF_ENDPOINT": hub.endpoint,
            "CUDA_VISIBLE_DEVICES": "",
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
        }
        reader = Reader(tmp_path / "work", swaps, env)
        yield reader
        reader.stop()


def test_the_guide_to_images(reader):
    output = reader.follow("proxy/docs/guides/images.md", proxy=True)
    assert "epoch 0: accuracy" in output


def test_the_guide_to_language_models(reader):
    output = reader.follow("proxy/docs/guides/language-models.md")
    assert "'input_ids': [114, 111, 119" in output
    assert "resumed at draw 16" in reader.shell("torchrun --nproc-per-node 2 lm.py")


def test_the_guide_to_a_sweep(reader):
    assert "rate-0.03" in reader.follow("proxy/docs/guides/sweep.md")
    assert "train/cat/0.jpg" in (reader.folder / "scores.csv").read_text()


def test_the_guide_to_a_shared_proxy(reader):
    assert "train-0.parquet" in reader.follow("proxy/docs/guides/shared-proxy.md")


def test_the_guide_to_s3(reader, minio):
    reader.swaps |= {
        "https://minio.example.com:9000/scans": f"{minio.url}/{minio.bucket({'2025/scan': b'x'})}",
        "ACCESS_KEY": minio.keys.access,
        "SECRET_KEY": minio.keys.secret,
    }
    output = reader.follow("proxy/docs/guides/s3.md")
    assert "PRE cat/" in output
    assert "1 scan" in output


def test_the_guide_to_gcs(reader):
    with Gcs() as gcs:
        gcs.make_bucket("my-bucket")
        gcs.put("my-bucket", "datasets/train/cat/0.jpg", picture())
        gcs.service_account_file(reader.folder).rename(reader.folder / "key.json")
        reader.env["STORAGE_EMULATOR_HOST"] = gcs.endpoint
        assert "PRE cat/" in reader.follow("proxy/docs/guides/gcs.md")


def test_the_guide_to_azure(reader):
    with Azurite() as azure:
        azure.make_bucket("my-container")
        azure.put("my-container", "datasets/train/cat/0.jpg", picture())
        reader.swaps |= {"=ACCOUNT ": f"={azure.account} ", "ACCOUNT_SECRET": azure.key}
        reader.env["AZURE_STORAGE_ENDPOINT"] = azure.endpoint
        assert "PRE cat/" in reader.follow("proxy/docs/guides/azure.md")


def test_the_guide_to_the_hub(reader):
    output = reader.follow("proxy/docs/guides/hub.md")
    assert "train-0.parquet" in output
    assert re.search(r"hf://datasets/OWNER/NAME@[0-9a-f]{40} +up", output)


def test_the_guide_to_a_folder(reader, root):
    reader.swaps |= {"/data": str(root)}
    assert "PRE cat/" in reader.follow("proxy/docs/guides/folder.md")


def test_the_readme(reader):
    # Installing is left to test_install.py.
    reader.swaps |= {"cargo install": "# cargo install", "pip install": "# pip install"}
    assert "train-0.parquet" in reader.follow("README.md")
