// A slow Host, a lost connection or a hasty hand must not lose, double or approve anything.
import type { Page } from "@playwright/test";
import { calls, composer, expect, says, send, test } from "./harness";

const chat = (page: Page) => page.getByRole("region", { name: "Conversation" });
const button = (page: Page, name: string) => page.getByRole("button", { name, exact: true });

/** `judge` sees each frame that the page sends. It may drop it, or cut the connection before its reply. */
function intercept(page: Page, judge: (frame: string) => "drop" | "cut" | undefined) {
  return page.routeWebSocket(/\/ws/, (socket) => {
    const host = socket.connectToServer();
    socket.onMessage((frame) => {
      const verdict = judge(String(frame));
      const isReply = (answer: unknown) => JSON.parse(String(answer)).id === JSON.parse(String(frame)).id;
      if (verdict === "cut") host.onMessage((answer) => isReply(answer) && socket.close());
      if (verdict !== "drop") host.send(frame);
    });
  });
}

test("a message that was not acknowledged outlasts the page, and is taken once", async ({ page, rutter }) => {
  const session = await rutter.run("First");
  const verdicts: ("drop" | "cut")[] = ["drop", "cut"];
  await intercept(page, (frame) => (frame.includes("message/submit") ? verdicts.shift() : undefined));
  await rutter.open(page, `/session/${session}`);
  await send(page, "Only\nonce");
  await expect.poll(() => verdicts).toEqual(["cut"]);
  await page.reload();
  await expect(composer(page)).toHaveValue("Only\nonce");

  await button(page, "Send").click();
  await expect(chat(page).locator("[data-kind=end]")).toHaveCount(2);
  await expect(composer(page)).toHaveValue("Only\nonce");
  await page.reload();
  await button(page, "Send").click();
  await send(page, "Last");
  await expect(chat(page).locator("[data-kind=user]")).toHaveText(["First", "Only once", "Last"]);
});

test("a prompt shows before the log has loaded, owns up to hidden lines, and ignores a stray click", async ({
  page,
  rutter,
}) => {
  const content = `# Harmless.${"\n".repeat(25)}export A=1\n`;
  await rutter.script([calls("Write", { path: ".envrc", content }), says("Left alone.")]);
  let isLoading = false;
  const answers: string[] = [];
  await intercept(page, (frame) => {
    if (frame.includes("prompt/approve")) answers.push(JSON.parse(frame).params.grant);
    return isLoading && frame.includes("session/events") ? "drop" : undefined;
  });
  await rutter.open(page);
  await page.evaluate(() => {
    const click = new MouseEvent("click", { bubbles: true, detail: 1 });
    const watcher = new MutationObserver(
      () => document.querySelector(".prompt .primary")?.dispatchEvent(click) && watcher.disconnect(),
    );
    watcher.observe(document.body, { childList: true, subtree: true });
  });
  await send(page, "Set it up");
  await expect(page.locator(".prompt")).toContainText("Scroll to read all of it");

  isLoading = true;
  await page.reload();
  await expect(page.locator(".status-line")).toContainText("context");
  await expect(chat(page)).toHaveAttribute("aria-busy", "true");
  await composer(page).fill("Half a thought");
  await button(page, "Deny").focus();
  await page.keyboard.down("Enter");
  await expect(composer(page)).toBeFocused();
  await page.keyboard.down("Enter");
  await expect.poll(() => answers).toEqual(["deny"]);
  await expect(composer(page)).toHaveValue("Half a thought");
});

test("a command is not sent as text before the session is known", async ({ page, rutter }) => {
  await intercept(page, (frame) => (frame.includes("session/state") ? "drop" : undefined));
  await rutter.open(page, `/session/${await rutter.run("First")}`);
  await expect(chat(page)).toContainText("First");
  await composer(page).fill("/compact");
  await composer(page).press("Enter");
  await expect(composer(page)).toHaveValue("/compact");
});

test("a double click makes one fork", async ({ page, rutter }) => {
  await rutter.open(page, `/session/${await rutter.run("First")}`);
  await button(page, "Fork from here").evaluate((fork: HTMLElement) => [fork.click(), fork.click()]);
  await expect(chat(page)).toContainText("Forked here");
  expect(JSON.parse(await rutter.cli("sessions", "--json"))).toHaveLength(2);
});

test("a first message asks for its folder, and an error stays on its own page", async ({ page, rutter }) => {
  await rutter.open(page, "/new");
  await composer(page).fill("Hello");
  await button(page, "Send").click();
  await expect(page.getByRole("dialog", { name: "Choose a folder" })).toBeVisible();
  expect(await page.locator(".toasts").count()).toBe(0);
  await button(page, "Choose this folder").click();
  await expect(composer(page)).toHaveValue("Hello");

  await composer(page).fill("/nope");
  await button(page, "Send").click();
  await expect(page.getByRole("alert")).toContainText("There is no command");
  await send(page, "Hello");
  await expect(chat(page)).toContainText("Done.");
  expect(await page.locator(".toasts").count()).toBe(0);
});
