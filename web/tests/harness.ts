// A real Host with a State Root, a home and a workspace of its own. Only the model is scripted.
// RUTTER_BIN_DIR names the folder of `rutter` and `scripted-model`. RUTTER_GUI_DIR is passed on.
import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { promisify } from "node:util";
import { test as base, expect, type Page } from "@playwright/test";

export { expect };

export interface Call {
  name: string;
  arguments: object;
}

export interface Reply {
  text?: string;
  reasoning?: string;
  calls?: Call[];
  usage?: { input: number; cached?: number; output: number };
  pace_ms?: number;
}

/** One answer of `scripted-model`. */
export type Step = { reply: Reply } | { fail: { status: number; message: string } } | "hang";

export function says(text: string, more: Reply = {}): Step {
  return { reply: { text, ...more } };
}

export function calls(name: string, parameters: object, more: Reply = {}): Step {
  return { reply: { calls: [{ name, arguments: parameters }], ...more } };
}

const binaries = resolve(process.env.RUTTER_BIN_DIR ?? "../target/debug");

export class Rutter {
  readonly scratch = realpathSync(mkdtempSync(join(tmpdir(), "rutter-gui-")));
  readonly home = join(this.scratch, "home");
  readonly root = join(this.scratch, "state");
  readonly workspace = join(this.home, "project");
  readonly env = {
    PATH: process.env.PATH,
    LANG: "C.UTF-8",
    HOME: this.home,
    RUTTER_HOME: this.root,
    RUTTER_GUI_DIR: process.env.RUTTER_GUI_DIR,
  };
  modelUrl = "";
  readonly #models: ChildProcess[] = [];

  constructor() {
    for (const folder of [this.root, this.workspace]) mkdirSync(folder, { recursive: true, mode: 0o700 });
  }

  /** Serves these steps as the model `test/scripted` from the next turn on. `config` ends config.toml. */
  async script(steps: Step[], { otherwise = says("Done."), config = "" } = {}): Promise<void> {
    const file = join(this.scratch, `script-${this.#models.length}.json`);
    writeFileSync(file, JSON.stringify({ steps, otherwise }));
    const model = spawn(join(binaries, "scripted-model"), [file], {
      env: {},
      stdio: ["ignore", "pipe", "inherit"],
    });
    this.#models.push(model);
    this.modelUrl = String(await once(model.stdout, "data")).trim();
    const provider = `[providers.test]\nprotocol = "openai-chat"\nbase_url = "${this.modelUrl}"`;
    writeFileSync(join(this.root, "config.toml"), `model = "test/scripted"\n${provider}\n${config}\n`);
  }

  /** Runs `rutter` in the workspace, and gives its stdout. */
  async cli(...words: string[]): Promise<string> {
    const options = { cwd: this.workspace, env: this.env, maxBuffer: 1 << 28 };
    const running = promisify(execFile)(join(binaries, "rutter"), words, options);
    running.child.stdin?.end();
    return (await running).stdout.trim();
  }

  /** Runs one turn to its end with `rutter run`, and gives its session. */
  async run(...words: string[]): Promise<string> {
    const [started = ""] = (await this.cli("run", "--json", ...words)).split("\n");
    return JSON.parse(started).session;
  }

  /** Runs `rutter gui`, and gives the sign-in address. */
  async serve(): Promise<string> {
    return (await this.cli("gui", "--no-open")).split("\n")[0] ?? "";
  }

  /** Opens a route such as `/session/ID/record`, or else the new-session page in the workspace. */
  async open(page: Page, route = `/new?${new URLSearchParams({ folder: this.workspace })}`): Promise<void> {
    await page.goto(`${await this.serve()}#${route}`);
  }

  async killHost(): Promise<void> {
    process.kill(JSON.parse(await this.cli("host", "status", "--json")).pid, "SIGKILL");
  }

  write(path: string, content: string | Buffer): void {
    const file = resolve(this.workspace, path);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, content);
  }

  read(path: string): string {
    return readFileSync(resolve(this.workspace, path), "utf8");
  }

  async close(): Promise<void> {
    await this.cli("host", "stop").catch(() => "No Host was running.");
    for (const model of this.#models) model.kill();
    rmSync(this.scratch, { recursive: true, force: true, maxRetries: 3 });
  }
}

export function composer(page: Page) {
  return page.getByRole("textbox", { name: "Message" });
}

/** Types a message and presses Enter, or `key`. */
export async function send(page: Page, text: string, key = "Enter"): Promise<void> {
  await composer(page).fill(text);
  await expect(page.getByRole("button", { name: /^(Send|Steer)$/ })).toBeEnabled();
  await composer(page).press(key);
  await expect(composer(page)).toHaveValue("");
}

/** Every test also fails on an exception in its page, and on whatever its content policy had to block. */
export const test = base.extend<{ rutter: Rutter }>({
  rutter: async ({ page }, use) => {
    const errors: string[] = [];
    page.on("pageerror", (error) => errors.push(error.stack ?? error.message));
    page.on("console", (line) => line.text().includes("Content Security Policy") && errors.push(line.text()));
    const rutter = new Rutter();
    await rutter.script([]);
    await use(rutter);
    await rutter.close();
    expect(errors).toEqual([]);
  },
});
