"""Real Harbor trials of Rutter, with a scripted model. scripts/check-harbor runs them."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from harbor.models.trial.config import AgentConfig, EnvironmentConfig, TaskConfig, TrialConfig
from harbor.trial.trial import Trial
from rutter_harbor.agent import RUTTER

TASK = Path(__file__).parent / "task"
BIN = Path(os.environ["RUTTER_BIN"])
KEY = "dummy-key-of-the-chosen-provider"
SORT = "sort -n numbers.txt > /app/sorted.txt"


def bash(command):
    return {"reply": {"calls": [{"name": "Bash", "arguments": {"command": command}}]}}


class Trials(unittest.IsolatedAsyncioTestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.task = shutil.copytree(TASK, self.folder / "task")
        os.environ.update(MINE_API_KEY=KEY, OPENAI_API_KEY="dummy-key-of-another-provider")

    def rutter(self, steps, **more):
        script, config = self.folder / "script.json", self.folder / "config.toml"
        script.write_text(json.dumps({"key": KEY, "steps": steps}))
        model = self.enterContext(subprocess.Popen([BIN / "scripted-model", script], stdout=subprocess.PIPE, text=True))
        self.addCleanup(model.kill)
        config.write_text(f"""
            [providers.mine]
            protocol = "openai-chat"
            base_url = "{model.stdout.readline().strip()}"
            api_key_env = "MINE_API_KEY"
            models.scripted.price = {{ input = 4, output = 20 }}
        """)
        kwargs = {"binary": str(BIN / "rutter"), "config": str(config)}
        return AgentConfig(import_path="rutter_harbor:Rutter", model_name="mine/scripted", kwargs=kwargs, **more)

    def before_the_tests(self, commands):
        script = self.task / "tests/test.sh"
        script.write_text(script.read_text().replace("\n", f"\n{commands}\n", 1))

    async def trial(self, agent):
        environment = EnvironmentConfig(import_path="podman_environment:Podman")
        config = TrialConfig(
            task=TaskConfig(path=self.task), agent=agent, environment=environment, trials_dir=self.folder
        )
        self.logs = self.folder / config.trial_name / "agent"
        return await (await Trial.create(config)).run()

    async def test_a_trial_passes_with_its_tokens_cost_and_log(self):
        # The job must outlive the turn, and its end must not wake the model.
        job = "mkfifo /tmp/stop; (read -r </tmp/stop) &"
        self.before_the_tests(f"""
            session=$(head -n1 /logs/agent/rutter.jsonl | cut -d'"' -f8)
            echo >/tmp/stop
            until {RUTTER} log $session --json | grep '"wake"'; do sleep 0.05; done
            {RUTTER} log $session --json >/logs/verifier/events
        """)
        steps = [bash(f"{SORT}; echo other=${{OPENAI_API_KEY-none}}; {job}"), {"reply": {"text": "Sorted."}}]
        result = await self.trial(self.rutter(steps))
        self.assertIsNone(result.exception_info)
        self.assertEqual(result.verifier_result.rewards, {"reward": 1})
        spent = result.agent_result
        self.assertEqual((spent.n_input_tokens, spent.n_output_tokens, spent.cost_usd), (200, 20, 0.0012))
        self.assertRegex(result.agent_info.version, r"^\d+\.\d+")
        log = (self.logs / "rutter.jsonl").read_text()
        self.assertIn("other=none", log)
        self.assertNotIn(KEY, log)
        events = (self.logs.parent / "verifier/events").read_text()
        self.assertIn("$(touch /app/spliced)", events)
        self.assertEqual(events.count('"type":"turn_started"'), 1)

    async def test_a_timeout_stops_the_turn_before_the_tests_and_keeps_its_tokens(self):
        self.before_the_tests(f"{RUTTER} host status && touch /app/spliced")
        result = await self.trial(self.rutter([bash(SORT), "hang"], override_timeout_sec=10))
        self.assertEqual(result.exception_info.exception_type, "AgentTimeoutError")
        self.assertEqual(result.verifier_result.rewards, {"reward": 1})
        self.assertEqual((result.agent_result.n_input_tokens, result.agent_result.cost_usd), (100, 0.0006))

    async def test_a_missing_key_is_not_scored(self):
        del os.environ["MINE_API_KEY"]
        result = await self.trial(self.rutter([]))
        self.assertIn("set MINE_API_KEY", result.exception_info.exception_message)
        self.assertIsNone(result.verifier_result)
