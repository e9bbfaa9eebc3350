import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import type { Page } from "@playwright/test";
import { composer, expect, type Rutter, says, send, test } from "./harness";

const KEY = "dummy-51d0c7e2a9b84f36";

test.beforeAll(() => {
  const why = "these pages probe the usual local ports, so run them through scripts/check-gui";
  expect(Object.keys(networkInterfaces()), why).toEqual(["lo"]);
});

function config(rutter: Rutter, text?: string): string {
  const path = join(rutter.root, "config.toml");
  if (text !== undefined) rutter.write(path, text);
  return rutter.read(path);
}

function button(page: Page, name: string | RegExp) {
  return page.getByRole("button", { name, exact: true });
}

/** All that the Host has sent this page. */
function frames(page: Page): string[] {
  const seen: string[] = [];
  page.on("websocket", (socket) => socket.on("framereceived", ({ payload }) => seen.push(String(payload))));
  return seen;
}

test("a first run tests a server and its key, and the key never comes back", async ({ page, rutter }) => {
  await rutter.script([
    { fail: { status: 401, message: `${KEY} is not active` } },
    says("OK"),
    says("Ahoy."),
  ]);
  const before = '# Mine.\nmodel = "anthropic"\n';
  config(rutter, before);
  const received = frames(page);
  await rutter.open(page);
  await button(page, /^Anthropic/).click();
  await expect(
    page.getByText("Is ANTHROPIC_API_KEY set in your shell? This page cannot see it"),
  ).toBeVisible();
  await button(page, "Back").click();

  await button(page, /^Another server/).click();
  await page.getByLabel("Name").fill("box");
  await page.getByLabel(/^Address/).fill(rutter.modelUrl);
  await page.getByLabel("API key").fill(KEY);
  await page.keyboard.press("Enter");
  await expect(page.getByRole("textbox", { name: "Model" })).toHaveValue("scripted");
  await page.getByLabel("system's keyring").uncheck();
  await button(page, "Test and save").click();
  await expect(page.getByRole("alert")).toContainText("*** is not active");
  expect(config(rutter)).toBe(before);
  await button(page, "Test and save").click();
  await send(page, "Hello");
  await expect(page.getByText("Ahoy.")).toBeVisible();
  expect(config(rutter)).toContain("# Mine.");

  await rutter.open(page, "/settings");
  await expect(page.getByText("Key in keys.json")).toBeVisible();
  await button(page, "Actions for box").click();
  await page.getByRole("menuitem", { name: "Change key or model" }).click();
  await page.getByLabel("API key").fill(`${KEY}-second`);
  await button(page, "List models").click();
  await page.getByLabel("system's keyring").uncheck();
  await button(page, "Test and save").click();
  await expect(page.getByRole("dialog")).toBeHidden();
  expect(rutter.read(join(rutter.root, "keys.json"))).toContain(`${KEY}-second`);

  await button(page, "Actions for box").click();
  await page.getByRole("menuitem", { name: "Remove the key" }).click();
  await button(page, "Remove").click();
  await expect(page.getByText("Key in keys.json")).toBeHidden();
  expect(rutter.read(join(rutter.root, "keys.json")) + received.join()).not.toContain(KEY);
});

test("a local server is found, and the default model can be changed", async ({ page, rutter }) => {
  const servers = ["ollama", "vllm"].map((name) => `[providers.${name}]\nbase_url = "${rutter.modelUrl}"\n`);
  config(rutter, servers.join(""));
  await rutter.open(page);
  await expect(button(page, /^LM Studio/)).toContainText("Not found");
  await button(page, /^Ollama\s*Running/).click();
  await button(page, "Test and save").click();
  await expect(composer(page)).toBeVisible();

  await rutter.open(page, "/settings");
  await page.getByRole("combobox", { name: "Default model" }).selectOption("vllm/scripted");
  await expect.poll(() => config(rutter)).toContain('model = "vllm/scripted"');
});

test("MCP servers are added, checked, trusted and removed", async ({ page, rutter }) => {
  const locked = createServer((_, response) =>
    response.writeHead(401, { "www-authenticate": "Bearer" }).end(),
  );
  await once(locked.listen(0, "127.0.0.1").unref(), "listening");
  const [before, received] = [config(rutter), frames(page)];
  await rutter.open(page, "/settings");
  await page.getByRole("tab", { name: "MCP" }).click();
  for (const [name, target, extra] of [
    ["blab", `sh -c 'echo "no good: $TOKEN" >&2'`, "Variables"],
    ["far", `http://127.0.0.1:${(locked.address() as AddressInfo).port}/mcp`, "Headers"],
  ] as const) {
    await button(page, "Add a server").click();
    await page.getByLabel("Name").fill(name);
    await page.getByLabel("Command or URL").fill(target);
    await button(page, extra).click();
    await page.getByRole("textbox", { name: extra }).fill("TOKEN");
    await page.getByLabel("Value").fill(KEY);
    await button(page, "Add").click();
  }
  await expect(page.getByRole("alert")).toContainText("no good: ***");
  await expect(page.getByText("rutter mcp login far")).toBeVisible();
  const trust = page.getByRole("checkbox", { name: "Trust" }).last();
  await trust.click();
  await expect(trust).toBeChecked();
  expect(config(rutter)).toContain("trust = true");

  for (const name of ["blab", "far"]) {
    await button(page, `Remove ${name}`).click();
    await button(page, "Remove").click();
  }
  await expect(page.getByText("No server is set up.")).toBeVisible();
  expect(config(rutter).trim()).toBe(before.trim());
  expect(received.join()).not.toContain(KEY);
  locked.close();
});

test("sandbox rules are validated, and a broken file is shown with its line", async ({ page, rutter }) => {
  config(rutter, "[sandbox]\nhide = 3\n");
  await rutter.open(page, "/settings");
  await page.getByRole("tab", { name: "Sandbox" }).click();
  await expect(page.getByRole("alert")).toContainText("config.toml, line 2");
  config(rutter, '[sandbox]\nhide = [".env"] # Mine.\n');
  await button(page, "Try again").click();
  await expect(page.getByText("The sandbox works.")).toBeVisible();

  const hidden = page.getByRole("textbox", { name: "Hidden paths" });
  await hidden.fill("*.pem");
  await hidden.press("Enter");
  await expect(page.getByRole("alert")).toContainText("cannot be a pattern");
  await hidden.fill("~/密钥");
  await hidden.press("Enter");
  await expect(hidden).toHaveValue("");
  await button(page, "Remove .env").click();
  await page.getByLabel("Memory").fill("2048");
  await page.keyboard.press("Tab");
  await expect.poll(() => config(rutter)).toBe('[sandbox]\nhide = ["~/密钥"] # Mine.\nmemory_mb = 2048\n');
});

test("the theme and the language outlive the page", async ({ page, rutter }) => {
  await rutter.open(page, "/settings");
  await page.getByRole("tab", { name: "Appearance" }).click();
  await page.getByRole("combobox", { name: "Theme" }).selectOption("dark");
  await page.getByRole("combobox", { name: "Language" }).selectOption("zh-CN");
  await expect(page.getByRole("tab", { name: "沙箱" })).toBeVisible();
  await expect(page.locator("html")).toHaveCSS("color-scheme", "dark");
});

test("a folder is browsed, typed or taken from the recent ones", async ({ page, rutter }) => {
  await rutter.run("Hello");
  rutter.write("../航海/charts/README", "");
  await rutter.open(page);
  const open = async () => {
    await button(page, /^Folder:/).click();
    await page.getByRole("menuitem", { name: "Browse" }).click();
  };
  const [dialog, path] = [page.getByRole("dialog"), page.getByLabel("Folder on the Host's machine")];
  await open();
  await path.fill("~/missing");
  await path.press("Enter");
  await expect(dialog.getByRole("alert")).toContainText("cannot open ~/missing");
  await path.fill("~/航");
  await expect(button(page, "航海")).toBeVisible();
  await path.press("ArrowDown");
  await page.keyboard.press("Enter");
  await button(page, "charts").click();
  await button(page, "Choose this folder").click();
  await send(page, "Here");
  await expect(page.getByText("Done.")).toBeVisible();
  expect(await rutter.cli("sessions", "--json")).toContain(join(rutter.home, "航海/charts"));

  await rutter.open(page, `/new?folder=${rutter.home}`);
  await open();
  await dialog.getByTitle(rutter.workspace).click();
  await expect(page).toHaveURL(/project$/);
});
