"""The least that Harbor needs of an environment. Its own for podman needs a compose provider as well."""

import asyncio

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities


async def podman(*arguments, check=True):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec("podman", *map(str, arguments), stdout=pipe, stderr=pipe)
    stdout, stderr = await process.communicate()
    assert not check or process.returncode == 0, stderr.decode()
    return ExecResult(stdout=stdout.decode(), stderr=stderr.decode(), return_code=process.returncode)


class Podman(BaseEnvironment):
    """It shares the check's network, which has only loopback, and so the scripted model."""

    @staticmethod
    def type():
        return "bare-podman"

    @property
    def capabilities(self):
        return EnvironmentCapabilities(disable_internet=True)

    def _validate_definition(self):
        assert (self.environment_dir / "Dockerfile").is_file()

    async def start(self, force_build):
        built = await podman("build", "--quiet", "--pull=never", self.environment_dir)
        started = await podman("run", "--detach", "--network=host", built.stdout.split()[-1], "sleep", "600")
        self.container = started.stdout.strip()
        await self.exec("mkdir -p -m 777 /logs/agent /logs/verifier /logs/artifacts", user="root")

    async def stop(self, delete):
        await podman("rm", "--force", "--time=0", self.container)

    async def upload_file(self, source_path, target_path):
        await podman("cp", source_path, f"{self.container}:{target_path}")

    async def upload_dir(self, source_dir, target_dir):
        await self.upload_file(f"{source_dir}/.", target_dir)

    async def download_file(self, source_path, target_path):
        await podman("cp", f"{self.container}:{source_path}", target_path)

    async def download_dir(self, source_dir, target_dir):
        await self.download_file(f"{source_dir}/.", target_dir)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        flags = [f"--env={name}={value}" for name, value in (self._merge_env(env) or {}).items()]
        flags += [f"--workdir={cwd}"] if cwd else []
        flags += [f"--user={user}"] if (user := self._resolve_user(user)) else []
        async with asyncio.timeout(timeout_sec):
            return await podman("exec", *flags, self.container, "bash", "-c", command, check=False)
