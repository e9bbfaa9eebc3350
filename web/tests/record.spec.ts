// The record, the Graph, changed files and jobs.
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Page } from "@playwright/test";
import { calls, expect, says, test } from "./harness";

const bash = (command: string) => ({ name: "Bash", arguments: { command } });
const row = (page: Page, name: RegExp) => page.getByRole("option", { name });
const button = (page: Page, name: string) => page.getByRole("button", { name, exact: true });

test("the record shows calls with T1 and T2, plots, what the model saw, and verifies", async ({
  page,
  rutter,
}) => {
  rutter.write("a.txt", "<img src=x> alpha");
  // Each waits for the other, so they must overlap.
  const meet = (own: string, other: string) =>
    bash(`touch ${own}; until [ -e ${other} ]; do sleep 0.05; done`);
  await rutter.script(
    [
      says("Both.", { calls: [meet("l", "r"), meet("r", "l")], usage: { input: 1000, output: 100 } }),
      calls(
        "exec",
        { code: 'return await tools.Read({path: "a.txt"})' },
        { usage: { input: 2000, cached: 1000, output: 100 } },
      ),
      says("Finished.", { usage: { input: 2000, cached: 2000, output: 100 } }),
    ],
    { config: "[providers.test.models.scripted]\nprice = { input = 100, cached = 10, output = 1000 }" },
  );
  const session = await rutter.run("look", "--mode", "full");
  await rutter.open(page, `/session/${session}/record`);

  const log = (await rutter.cli("log", session, "--json")).split("\n").map((line) => JSON.parse(line));
  const nested = log.filter((event) => event.call === "c4").map((event) => String(event.seq));
  await expect(row(page, /Read a\.txt/).locator(".seq")).toHaveText(nested);
  await expect(row(page, /Read a\.txt/).locator(".twig")).toHaveCount(2);
  const [left, right] = await row(page, /Bash/)
    .locator(".running")
    .evaluateAll((bars) => bars.map((bar) => bar.getBoundingClientRect().toJSON()));
  expect(Math.max(left.left, right.left)).toBeLessThan(Math.min(left.right, right.right));
  for (const name of ["Tokens 5.3K", "Cache hits 60%", "Cost $0.53"]) {
    await expect(page.getByRole("img", { name })).toBeVisible();
  }

  await page.getByRole("listbox").press("End");
  await button(page, "What the model saw").click();
  const dialog = page.getByRole("dialog", { name: "What the model saw at step 3" });
  await expect(dialog.locator("pre")).toContainText("<img src=x> alpha");
  await dialog.getByRole("tab", { name: "Raw" }).click();
  expect(await dialog.locator("pre").textContent()).toBe(await rutter.cli("request", session, "3"));
  await page.keyboard.press("Escape");

  await button(page, "Verify").click();
  await expect(page.getByText(`hold through event ${log.length}`)).toBeVisible();
});

test("the record follows a call through a crash, a decision and a resume", async ({ page, rutter }) => {
  await rutter.script([says("Ready."), says("", { calls: [bash("touch started; sleep 600")] })]);
  const session = await rutter.run("begin", "--mode", "full");
  await rutter.open(page, `/session/${session}/record`);
  const cutOff = rutter.run("wait", "--session", session).catch(() => "It exits as parked.");
  await expect(row(page, /sleep 600/).locator(".running")).toBeVisible();
  await expect.poll(() => existsSync(join(rutter.workspace, "started"))).toBe(true);
  await rutter.killHost();
  await cutOff;
  await rutter.serve();
  await rutter.cli("resolve", session, "c1", "--as", "done");
  await rutter.cli("resume", session);
  await expect(row(page, /Crash/)).toBeVisible();
  await expect(row(page, /Resumed from event/)).toBeVisible();
  await row(page, /Bash .* parked/).click();
  await expect(page.getByRole("complementary", { name: "Details" })).toContainText(
    /Unknown.*Waiting for a person/,
  );
});

test("the record draws only the rows in view, and finds an event by its number", async ({ page, rutter }) => {
  const code = 'await Promise.all(Array.from({length: 150}, () => tools.Glob({pattern: "*"})))';
  await rutter.script([calls("exec", { code }), says("The end.")]);
  await rutter.open(page, `/session/${await rutter.run("many")}/record`);
  await page.getByRole("listbox").press("End");
  await expect(row(page, /The end\./)).toBeInViewport();
  await expect.poll(() => page.getByRole("option").count()).toBeLessThan(75);
  await page.getByRole("searchbox", { name: "Filter" }).fill("#300");
  await expect(page.getByRole("option")).toHaveCount(1);
});

test("the Graph is layered, and Enter opens a child", async ({ page, rutter }) => {
  const tasks = [
    { id: "left", prompt: "Look left" },
    { id: "right", prompt: "Look right", after: ["left"] },
  ];
  const submit = [
    { name: "graph_submit", arguments: { tasks } },
    { name: "graph_wait", arguments: {} },
  ];
  await rutter.script([says("", { calls: submit })]);
  const session = await rutter.run("plan", "--graph");
  await rutter.open(page, `/session/${session}/graph`);
  await expect(page.getByText("Completed 2")).toBeVisible();
  await page.getByRole("figure").getByRole("button", { name: /^left/ }).press("ArrowRight");
  await expect(page.getByRole("button", { name: /^right/ })).toBeFocused();
  await page.keyboard.press("Enter");
  await expect(page).not.toHaveURL(new RegExp(session));
  await expect(page.getByText(/Look right/).first()).toBeVisible();
});

test("changes are shown, rewound, redone and forked, and a conflict stops an undo", async ({
  page,
  rutter,
}) => {
  rutter.write("a b.txt", "zero\n");
  const edit = (from: string, to: string) => [
    calls("Edit", { path: "a b.txt", old_string: from, new_string: to }),
    says("Done."),
  ];
  await rutter.script([...edit("zero", "one"), ...edit("one", "two")]);
  const session = await rutter.run("first");
  await rutter.run("second", "--session", session);
  await rutter.open(page, `/session/${session}/changes`);
  const [file, dialog] = [page.getByRole("region", { name: "a b.txt" }), page.getByRole("dialog")];
  await expect(file.locator(".removed")).toHaveText("one");

  rutter.write("a b.txt", "mine\n");
  await button(page, "Undo").click();
  await expect(dialog.getByRole("alert")).toContainText("a b.txt");
  await expect(dialog.getByRole("button", { name: "Undo" })).toBeDisabled();
  await button(page, "Cancel").click();
  rutter.write("a b.txt", "two\n");

  await page.getByRole("navigation", { name: "Turns" }).getByRole("button", { name: /first/ }).click();
  await expect(file.locator(".removed")).toHaveText("zero");
  await button(page, "Rewind 2 turns").click();
  await dialog.getByRole("button", { name: "Rewind 2 turns" }).click();
  await expect(page.getByText("2 undone")).toBeVisible();
  await expect(dialog).toBeHidden();
  expect(rutter.read("a b.txt")).toBe("zero\n");

  await button(page, "Redo").click();
  await dialog.getByRole("button", { name: "Redo" }).click();
  await expect(file.locator(".added")).toHaveText("one");
  expect(rutter.read("a b.txt")).toBe("one\n");

  await page.locator(".changes").getByRole("button", { name: "Fork" }).click();
  await expect(page).not.toHaveURL(new RegExp(session));
  expect(JSON.parse(await rutter.cli("sessions", "--json"))).toHaveLength(2);
});

test("an undo whose reply is lost is not sent again", async ({ page, rutter }) => {
  await rutter.script([]);
  const session = await rutter.run("first");
  await rutter.run("second", "--session", session);
  let sent = 0;
  await page.routeWebSocket(/\/ws/, (socket) => {
    const host = socket.connectToServer();
    socket.onMessage((frame) => {
      if (String(frame).includes("session/restore")) {
        sent += 1;
        host.onMessage(() => socket.close());
      }
      host.send(frame);
    });
  });
  await rutter.open(page, `/session/${session}/changes`);
  await button(page, "Undo").click();
  await page.getByRole("dialog").getByRole("button", { name: "Undo" }).click();
  await expect(page.getByRole("dialog").getByRole("alert")).toContainText("It was not tried again");
  await expect(page.getByText("1 undone")).toBeVisible();
  expect(sent).toBe(1);
});

test("a terminal is watched, typed into and stopped", async ({ page, rutter }) => {
  const command = 'printf "10%%\\r100%%\\n"; while read -r line; do echo "got-$line"; done';
  await rutter.script([calls("Bash", { command, tty: true })]);
  const session = await rutter.run("start", "--mode", "full", "--keep-jobs");
  await rutter.open(page, `/session/${session}/jobs`);
  const output = page.getByRole("log", { name: "Output" });
  await expect(output).toHaveText("100%");
  await page.getByRole("textbox", { name: "Type a line" }).fill("<b>你好");
  await page.keyboard.press("Enter");
  await expect(output).toContainText("got-<b>你好");
  expect(await rutter.cli("log", session)).toContain("The user types into job c1");
  await page.locator(".job").getByRole("button", { name: "Stop" }).click();
  await expect(page.getByRole("navigation", { name: "Jobs" })).toContainText("stopped");
});
