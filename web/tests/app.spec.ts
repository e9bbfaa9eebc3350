import type { Page } from "@playwright/test";
import { calls, composer, expect, says, send, test } from "./harness";

const chat = (page: Page) => page.getByRole("region", { name: "Conversation" });
const button = (page: Page, name: string) => page.getByRole("button", { name, exact: true });

async function choose(page: Page, action: string) {
  await page.getByRole("main").getByRole("button", { name: "Session actions" }).click();
  await page.getByRole("menuitem", { name: action }).click();
}

test("sessions are listed by project, searched, renamed, forked, archived and deleted", async ({
  page,
  rutter,
}) => {
  rutter.write("../other/file", "");
  await rutter.script([says("About walruses."), says("About nothing.")]);
  await rutter.run("First");
  await rutter.run("-C", "../other", "Second");
  await rutter.open(page);
  const list = page.getByRole("navigation", { name: "Sessions" });
  const rows = list.getByRole("listitem");
  await expect(list.getByRole("heading")).toHaveText(["other", "project"]);

  await page.keyboard.press("Control+k");
  await page.keyboard.type("walrus");
  await expect(rows).toHaveText([/First.*walruses/]);
  await page.keyboard.press("Enter");
  await expect(chat(page)).toContainText("About walruses.");
  await page.getByRole("searchbox").clear();

  await choose(page, "Rename");
  await page.keyboard.type("Tusks");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Tusks");
  await choose(page, "Fork");
  await expect(chat(page)).toContainText(/About walruses.*Forked here/s);
  await expect(rows).toHaveCount(3);
  await choose(page, "Archive");
  await expect(rows).toHaveCount(2);
  await button(page, "Show archived sessions").click();
  await expect(rows).toHaveCount(3);
  await choose(page, "Delete");
  await button(page, "Delete").click();
  await expect(rows).toHaveCount(2);

  await button(page, "Mode: Workspace").click();
  await page.getByRole("menuitemradio", { name: "Read-only" }).click();
  await button(page, "Model: test/scripted").click();
  await page.keyboard.type("test/another");
  await page.keyboard.press("Enter");
  await expect(button(page, "Model: test/another")).toBeVisible();
  await send(page, "Third");
  await expect(chat(page)).toContainText("Done.");
  const log = await rutter.cli("log", page.url().split("/").at(-1) ?? "", "--json");
  expect(log).toMatch(/"turn_started".*"mode":"read-only","model":"test\/another".*"ask":true/);
});

test("two pages follow a session through a killed Host, and lose and double nothing", async ({
  page,
  context,
  rutter,
}) => {
  const words = Array.from({ length: 40 }, (_, index) => `word${index}`).join(" ");
  await rutter.script([
    says(`Cut ${words.repeat(50)}`, { pace_ms: 30 }),
    calls("Bash", { command: "while :; do echo in-$((1 + 1))-minds; sleep 0.2; done" }),
    says(words, { pace_ms: 10 }),
  ]);
  await rutter.open(page);
  await send(page, "Begin");
  await expect(chat(page)).toContainText("Cut word0 word1");
  const second = await context.newPage();
  await second.goto(page.url());
  await expect(chat(second)).toContainText("Cut word0 word1");

  await rutter.killHost();
  await expect(page.getByText("The Host is away.")).toBeVisible();
  await rutter.serve();
  await button(second, "Resume").click();
  await expect(chat(page)).toContainText("in-2-minds");

  await rutter.killHost();
  await rutter.serve();
  await expect(second.getByRole("region", { name: "Did it take effect?" })).toContainText("while :");
  await button(page, "It was not done").click();
  await expect(chat(second).locator("[data-kind=end]")).toBeVisible();
  await send(second, "Again");

  const kinds = (each: Page) =>
    chat(each)
      .locator(".entry")
      .evaluateAll((all) => all.map((entry) => entry.dataset.kind));
  for (const each of [page, second]) {
    await expect
      .poll(() => kinds(each))
      .toEqual("user notice call notice reply end user reply end".split(" "));
    await expect(chat(each).locator("[data-kind=reply]")).toHaveText([words, "Done."]);
  }
});

test("no token is refused, and a watch token changes nothing until it is revoked", async ({
  page,
  rutter,
}) => {
  const session = await rutter.run("A secret plan");
  const { origin } = new URL(await rutter.serve());
  for (const address of [origin, `${origin}/?token=wrong`]) {
    expect((await page.goto(address))?.status()).toBe(401);
    await expect(page.locator("body")).toContainText("rutter gui");
  }

  const [token] = (await rutter.cli("token", "issue", "guest", "--watch")).split("\n");
  await page.goto(`${origin}/?token=${token}#/session/${session}`);
  await expect(chat(page)).toContainText("A secret plan");
  expect(page.url()).toBe(`${origin}/#/session/${session}`);
  await expect(page.getByText("Watching")).toBeVisible();
  await expect(composer(page)).toHaveCount(0);
  await expect(page.getByRole("button", { name: /Session actions|Fork/ })).toHaveCount(0);
  await rutter.run("--session", session, "And more");
  await expect(chat(page)).toContainText("And more");

  await rutter.cli("token", "revoke", "guest");
  await expect(page.getByText("This page is signed out")).toBeVisible();
});

test("a long session opens at its end, holds few rows, and leaves a reader in place", async ({
  page,
  rutter,
}) => {
  rutter.write("notes", "line\n".repeat(300));
  const reads = (from: number) =>
    Array.from({ length: 30 }, (_, index) => ({
      name: "Read",
      arguments: { path: "notes", offset: from + index, limit: 1 },
    }));
  const steps = Array.from({ length: 10 }, (_, index) => ({ reply: { calls: reads(1 + 30 * index) } }));
  await rutter.script([...steps, says("The last word.")]);
  const session = await rutter.run("The first word");
  await rutter.open(page, `/session/${session}`);
  await expect(chat(page)).toHaveAttribute("aria-busy", "false");
  await expect(chat(page).getByText("The last word.")).toBeInViewport();
  expect(await chat(page).locator(".entry").count()).toBeLessThan(100);

  await chat(page).hover();
  await expect(async () => {
    await page.mouse.wheel(0, -50_000);
    await expect(chat(page).getByText("The first word")).toBeInViewport({ timeout: 500 });
  }).toPass();
  const before = await page.locator(".status-line").textContent();
  await rutter.run("--session", session, "More");
  await expect(page.locator(".status-line")).not.toHaveText(before ?? "");
  await expect(chat(page).getByText("The first word")).toBeInViewport();
  await button(page, "Jump to the latest").click();
  await expect(chat(page).getByText("Done.")).toBeInViewport();
});

test("an imported session does not go on in the folder that its file names", async ({ page, rutter }) => {
  const session = await rutter.run("From elsewhere");
  rutter.write("export", `${await rutter.cli("export", session)}\n`);
  await rutter.cli("delete", session);
  await rutter.cli("import", "export");
  await rutter.open(page, "/new");
  await expect(button(page, "Model: test/scripted")).toBeVisible();
  await expect(button(page, "Folder: Choose a folder")).toBeVisible();

  await rutter.open(page, `/session/${session}`);
  await button(page, "Choose a folder").click();
  await page.getByRole("dialog").getByRole("button", { name: "Choose this folder" }).click();
  await expect(page.getByRole("dialog")).toBeHidden();
  await send(page, "Go on");
  await expect(chat(page).locator("[data-kind=end]")).toHaveCount(2);
  expect(JSON.parse(await rutter.cli("sessions", "--json"))[0].workspace).toBe(rutter.home);
  await page.getByRole("link", { name: "New session", exact: true }).click();
  await expect(button(page, `Folder: ${rutter.home}`)).toBeVisible();
});

test.describe("on a phone", () => {
  test.use({ viewport: { width: 390, height: 844 }, hasTouch: true, isMobile: true, locale: "zh-CN" });

  test("it speaks the browser's language, and keeps a chosen language and theme", async ({
    page,
    rutter,
  }) => {
    await rutter.open(page);
    await page.getByRole("textbox", { name: "消息" }).fill("你好");
    await button(page, "发送").tap();
    await expect(page.getByRole("region", { name: "对话" })).toContainText(/你好.*Done\./s);
    expect(await page.evaluate(() => document.querySelector("main")?.scrollWidth)).toBe(390);

    await button(page, "显示会话列表").tap();
    await button(page, "主题").tap();
    await page.getByRole("menuitemradio", { name: "深色" }).tap();
    await button(page, "语言").tap();
    await page.getByRole("menuitemradio", { name: "English" }).tap();
    await expect(composer(page)).toBeVisible();
    await expect(page.locator("body")).toHaveCSS("background-color", "rgb(22, 25, 27)");
  });
});
