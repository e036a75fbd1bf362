"""Builds the daemon into the wheel, as a script that installers put on the PATH."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The binary is static, so one Linux wheel fits every C library.
PLATFORM_TAGS = {
    "linux/amd64": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "linux/arm64": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "darwin/amd64": "macosx_12_0_x86_64",
    "darwin/arm64": "macosx_12_0_arm64",
}


class DaemonHook(BuildHookInterface[Any]):
    """Compiles for the platform that GOOS and GOARCH name: by default, this one."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        repository = Path(self.root).resolve().parents[1]
        if not (repository / "go.mod").exists():
            raise RuntimeError(
                "the wheel holds the daemon, so it builds only inside the deepmount repository: "
                "install from a clone, or from a git URL with #subdirectory=clients/python"
            )
        if shutil.which("go") is None:
            raise RuntimeError("building deepmount needs Go on the PATH: see https://go.dev/dl/")
        platform = "/".join(
            subprocess.check_output(["go", "env", "GOOS", "GOARCH"], text=True).split()
        )
        if platform not in PLATFORM_TAGS:
            raise RuntimeError(f"deepmount builds for {', '.join(PLATFORM_TAGS)}, not {platform}")

        self._scratch = tempfile.TemporaryDirectory()
        binary = Path(self._scratch.name, "deepmount")
        subprocess.run([repository / "packaging/build.sh", binary], check=True)
        licenses = binary.with_name("LICENSE")
        licenses.write_bytes(subprocess.check_output([repository / "packaging/licenses.sh"]))
        build_data["shared_scripts"][str(binary)] = "deepmount"
        build_data["extra_metadata"][str(licenses)] = "LICENSE"
        build_data["tag"] = f"py3-none-{PLATFORM_TAGS[platform]}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
