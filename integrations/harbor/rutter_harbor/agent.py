"""An installed agent: Rutter runs whole inside the task's container, which is its sandbox."""

import json
import shlex
import tempfile
import tomllib
from pathlib import Path
from typing import Literal, override

from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from pydantic import Field, FilePath

from rutter_harbor.spending import read_spending

PROGRAM = "/installed-agent/rutter"
STATE_ROOT = "/installed-agent/rutter-state"
CONFIG = f"{STATE_ROOT}/config.toml"
INSTRUCTION = f"{STATE_ROOT}/instruction.md"
RUTTER = f"RUTTER_HOME={STATE_ROOT} {PROGRAM}"
EVENTS_FILE = "rutter.jsonl"
STDERR_FILE = "rutter.txt"
STOP_SECONDS = 60


class RutterOptions(InstalledAgentOptions):
    binary: FilePath = Field(description="A Linux build of rutter that runs in the task's image.")
    config: FilePath | None = Field(default=None, description="A config.toml for Rutter.")
    reasoning_effort: Literal["off", "low", "medium", "high", "max"] | None = None


class Rutter(BaseInstalledAgent):
    capabilities = AgentCapabilities(native_config=True, reasoning_effort=True)
    options_model = RutterOptions
    options: RutterOptions

    @staticmethod
    @override
    def name() -> str:
        return "rutter"

    @override
    def get_version_command(self) -> str:
        return f"{PROGRAM} --version"

    @override
    def parse_version(self, stdout: str) -> str:
        return stdout.strip().removeprefix("rutter ")

    @override
    async def install(self, environment: BaseEnvironment) -> None:
        await environment.upload_file(self.options.binary, PROGRAM)
        # A binary for another libc or processor fails here, as set-up, and so is not scored.
        await self.exec_as_root(environment, f"chmod 755 {PROGRAM} && {PROGRAM} --version")
        if (await environment.exec("test -s /etc/ssl/certs/ca-certificates.crt")).return_code != 0:
            await self.ensure_system_dependencies(environment, ("ca_certificates",))

    @override
    async def configure(self, environment: BaseEnvironment) -> None:
        self._key()
        owner = shlex.quote((await self.exec_as_agent(environment, "id -u")).stdout.strip())
        await self.exec_as_root(environment, f"mkdir -p -m 700 {STATE_ROOT} && chown {owner} {STATE_ROOT}")

    @override
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        await self._upload(environment, self._config_text(), CONFIG)
        await self._upload(environment, self.render_instruction(instruction), INSTRUCTION)
        # Many tasks ask for a server that is still running when the tests start.
        flags = ["--json", "--no-ask", "--mode=full", "--keep-jobs", f"--model={self.model_name}"]
        if self.options.reasoning_effort:
            flags.append(f"--effort={self.options.reasoning_effort}")
        events, stderr = (shlex.quote(str(self.environment_logs_dir / name)) for name in (EVENTS_FILE, STDERR_FILE))
        command = f"{RUTTER} run {shlex.join(flags)} <{INSTRUCTION} 2>&1 >{events} | tee {stderr}"
        try:
            await self.exec_as_agent(environment, command, env=self._key())
        except BaseException:
            # Harbor's timeout ends only its own wait. The turn would go on in the Host, with the tests in view.
            await environment.exec(f"{RUTTER} host stop", timeout_sec=STOP_SECONDS)
            raise
        # A kept job that ends would start another turn. None starts without a valid config.
        await self.exec_as_root(environment, f"echo 'The trial is over.' >{CONFIG}")

    @override
    def populate_context_post_run(self, context: AgentContext) -> None:
        path = self.logs_dir / EVENTS_FILE
        if not path.is_file():
            return
        spending = read_spending(path)
        context.n_input_tokens = spending.usage["input_tokens"]
        context.n_cache_tokens = spending.usage["cached_tokens"]
        context.n_output_tokens = spending.usage["output_tokens"]
        context.cost_usd = spending.dollars

    async def _upload(self, environment: BaseEnvironment, text: str, target: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder) / "text"
            source.write_bytes(text.encode())
            await environment.upload_file(source, target)
        # The State Root keeps others out.
        await self.exec_as_root(environment, f"chmod 644 {target}")

    def _config_text(self) -> str:
        data = self.options.config.read_bytes() if self.options.config else b""
        return data.decode(json.detect_encoding(data))

    def _key(self) -> dict[str, str]:
        """The chosen provider's key, and no other."""
        provider, _, model = (self.model_name or "").partition("/")
        if not model:
            raise ValueError("Rutter needs --model PROVIDER/MODEL")
        settings = tomllib.loads(self._config_text()).get("providers", {}).get(provider, {})
        if "api_key_env" in settings:
            names = [settings["api_key_env"]]
        else:
            names = [f"{provider.upper()}_API_KEY", *(["GOOGLE_API_KEY"] if provider == "gemini" else [])]
        for name in names:
            if key := self._get_env(name):
                return {name: key}
        is_keyless = names == [""] or ("base_url" in settings and "api_key_env" not in settings)
        if is_keyless:
            return {}
        raise ValueError(f"Rutter has no key for {provider}: set {' or '.join(names)}")
