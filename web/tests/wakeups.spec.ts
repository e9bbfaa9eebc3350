import { createHmac } from "node:crypto";
import { expect, says, send, test } from "./harness";

test("a schedule is added, paused and removed", async ({ page, rutter }) => {
  await rutter.open(page, "/wakeups");
  await page.getByRole("button", { name: "Add a schedule" }).click();
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Prompt").fill("Summarise the commits");
  await dialog.getByLabel("Folder").fill(rutter.workspace);
  await dialog.getByRole("combobox", { name: "When" }).selectOption("cron");
  await dialog.getByLabel("Cron expression").fill("weekdays");
  await dialog.getByRole("button", { name: "Add", exact: true }).click();
  await expect(dialog.getByRole("alert")).toContainText("cron expression cannot be used");
  await dialog.getByLabel("Cron expression").fill("30 9 29 2 *");
  await dialog.getByRole("button", { name: "Add", exact: true }).click();

  const row = page.getByRole("region", { name: "Schedules" }).getByRole("listitem");
  await expect(row).toContainText("next Feb 29");
  await row.getByRole("button", { name: "Pause" }).click();
  await expect(row).toContainText("Paused");
  expect(JSON.parse(await rutter.cli("schedule", "--json"))[0].paused).toBe(true);

  // Its session has had no turn, and still knows its folder.
  await row.getByRole("link").click();
  await send(page, "Hello");
  await expect(page.getByText("Done.")).toBeVisible();
  await page.getByRole("tab", { name: "Wake-ups" }).click();
  await row.getByRole("button", { name: "Remove" }).click();
  await dialog.getByRole("button", { name: "Remove" }).click();
  await expect(row).toHaveText("No schedules");
});

test("a webhook's call shows as its own, with the payload as folded text", async ({ page, rutter }) => {
  await rutter.script([says("Ready."), says("It is a bug.")]);
  await rutter.open(page, `/session/${await rutter.run("Stand by")}/wakeups`);
  await page.getByRole("button", { name: "Add a webhook" }).click();
  await page.getByLabel("Prompt").fill("Triage this");
  await page.getByRole("button", { name: "Add", exact: true }).click();
  const shown = page.getByRole("dialog", { name: "URL and secret" }).locator("pre");
  await expect(shown).toHaveCount(2);
  const [url = "", secret = ""] = await shown.allTextContents();
  await page.keyboard.press("Escape");
  await page.getByRole("tab", { name: "Chat" }).click();

  const body = "<b>it crashes</b>";
  const headers = {
    "x-hub-signature-256": `sha256=${createHmac("sha256", secret).update(body).digest("hex")}`,
  };
  expect((await fetch(url, { method: "POST", headers, body })).status).toBe(202);
  await expect(page.getByText("It is a bug.")).toBeVisible();
  const message = page.locator(".user-message").last();
  await expect(message.getByText("Webhook", { exact: true })).toBeVisible();
  await expect(message).not.toContainText("it crashes");
  await message.getByRole("button", { name: "Show all" }).click();
  await expect(message).toContainText("it crashes");
});
