import os
import subprocess
import sys
import zipfile
from pathlib import Path


def test_the_wheel_works_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parents[1], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    script = (
        "from duplexlm.model.source import locate; from duplexlm.cli.plan import SAMPLE; "
        "from duplexlm._files import shipped; "
        "print(locate('mini') / 'model.safetensors'); print(SAMPLE); "
        "print(shipped('configs') / 'mini.toml'); "
        "from duplexlm.bench.manifest import SHIPPED; print(SHIPPED.with_name('city.opus')); "
        "print(SHIPPED.parent.with_name('report.html'))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    paths = [Path(line) for line in printed.decode().splitlines()]
    assert [path.is_file() and path.is_relative_to(tmp_path) for path in paths] == [True] * 5
