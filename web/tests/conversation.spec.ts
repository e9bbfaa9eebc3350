import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Page } from "@playwright/test";
import { calls, composer, expect, says, send, test } from "./harness";

const chat = (page: Page) => page.getByRole("region", { name: "Conversation" });
const button = (page: Page, name: string) => page.getByRole("button", { name, exact: true });
const GATE = "until [ -e open ]; do echo gate-is-$((1 + 1)); sleep 0.2; done";

test("a turn shows reasoning, Markdown, a diff, nested calls, tasks, a retry and its cost", async ({
  page,
  rutter,
}) => {
  rutter.write("port.py", "HOST = 'a'\nPORT = 80\n");
  const tasks = [
    { text: "Change the port", status: "done" },
    { text: "Tell the others", status: "in_progress" },
  ];
  await rutter.script(
    [
      { fail: { status: 503, message: "Overloaded." } },
      calls(
        "Edit",
        { path: "port.py", old_string: "PORT = 80", new_string: "PORT = 8080" },
        { reasoning: "Look first.\n\nThen edit." },
      ),
      calls("exec", { code: "await tools.Read({ path: 'port.py' }); return 6 * 7;" }),
      calls("Tasks", { tasks }),
      says("**注意：**好了\n\n| a | b |\n|---|--:|\n| 1 | 2 |\n\n```python\nimport os\n```", {
        usage: { input: 49_990, cached: 25_200, output: 10 },
      }),
    ],
    {
      config:
        "[providers.test.models.scripted]\ncontext_window = 100000\nprice = { input = 10, output = 10 }",
    },
  );
  await rutter.open(page);
  await send(page, "Move the port");

  await expect(chat(page).getByRole("cell", { name: "2" })).toBeVisible();
  await expect(chat(page).locator("strong")).toHaveText("注意：");
  await expect(chat(page).locator(".hljs-keyword")).toHaveText("import");
  await expect(chat(page)).toContainText(/Trying again.*Overloaded/);
  await expect(chat(page).locator(".diff .added")).toHaveText("PORT = 8080");
  await expect(chat(page).locator(".nested")).toContainText("port.py");
  await expect(page.getByRole("region", { name: "Tasks" })).toContainText("1 of 2 doneTell the others");
  await expect(page.locator(".status-line")).toContainText(/(49|50)% context.*50% cached.*\$0\./);

  await expect(chat(page)).not.toContainText("Then edit.");
  await page.getByRole("button", { name: "Reasoning" }).click();
  await expect(chat(page)).toContainText("Then edit.");
  await page.getByRole("button", { name: "exec" }).click();
  await expect(chat(page).locator(".output")).toHaveText("42");

  await rutter.cli("undo", page.url().split("/").at(-1) ?? "");
  await expect(chat(page).locator(".undone").first()).toContainText("UndoneMove the port");
});

test("steering, queueing, taking back and cancelling", async ({ page, rutter }) => {
  await rutter.script([calls("Bash", { command: GATE }), says("Steered."), says("Followed up."), "hang"]);
  await rutter.open(page);
  await send(page, "Wait for the gate");
  await expect(chat(page).locator(".output")).toContainText("gate-is-2");

  const unsent = page.locator(".unsent");
  await send(page, "Use port 9");
  await send(page, "A mistake", "Alt+Enter");
  await expect(unsent).toHaveText(["Next stepUse port 9", "Next turnA mistake"]);
  await composer(page).press("ArrowUp");
  await expect(composer(page)).toHaveValue("A mistake");
  await send(page, "Then this", "Alt+Enter");
  await expect(unsent).toHaveText(["Next stepUse port 9", "Next turnThen this"]);
  rutter.write("open", "");
  const said = chat(page).locator("[data-kind=user], [data-kind=reply]");
  await expect(said).toHaveText(["Wait for the gate", "Use port 9", "Steered.", "Then this", "Followed up."]);
  await expect(button(page, "Send")).toBeVisible();

  await send(page, "Hang");
  await expect(chat(page)).toContainText("Thinking");
  await send(page, "Not lost", "Alt+Enter");
  await expect(unsent).toHaveCount(1);
  await composer(page).press("Escape");
  await expect(chat(page)).toContainText("Cancelled");
  await expect(composer(page)).toHaveValue("Not lost");
});

test("the composer: an input method, a skill, images, compaction and a kept draft", async ({
  page,
  rutter,
}) => {
  rutter.write(
    ".agents/skills/review/SKILL.md",
    "---\nname: review\ndescription: Review a change\n---\nLook for slips.\n",
  );
  await rutter.script([says(`Reviewed.${" At length.".repeat(2000)}`), says("A picture.")], {
    otherwise: says("A summary of it all."),
  });
  await rutter.open(page);

  const input = await page.context().newCDPSession(page);
  await composer(page).focus();
  await input.send("Input.imeSetComposition", { text: "nihao", selectionStart: 5, selectionEnd: 5 });
  await expect(button(page, "Send")).toBeEnabled();
  await input.send("Input.dispatchKeyEvent", { type: "rawKeyDown", key: "Enter", windowsVirtualKeyCode: 13 });
  await input.send("Input.insertText", { text: "你好" });
  await expect(composer(page)).toHaveValue("你好");

  await composer(page).fill("/nope");
  await composer(page).press("Enter");
  await expect(page.getByRole("alert")).toContainText("There is no command /nope");
  await expect(composer(page)).toHaveValue("/nope");
  await composer(page).fill("/rev");
  await expect(page.getByRole("option")).toContainText("Review a change");
  await composer(page).press("Enter");
  await expect(composer(page)).toHaveValue("/review ");
  await composer(page).press("Enter");
  await expect(chat(page)).toContainText("Reviewed.");
  // The long reply may have pushed the message out of the rows that are drawn.
  const [{ id }] = JSON.parse(await rutter.cli("sessions", "--json"));
  expect(await rutter.cli("log", id)).toContain("Look for slips.");

  const buffer = await page.screenshot({ clip: { x: 0, y: 0, width: 60, height: 40 } });
  await page.locator("input[type=file]").setInputFiles({ name: "a.png", mimeType: "image/png", buffer });
  await composer(page).evaluate(
    (field, bytes) => {
      const clipboardData = new DataTransfer();
      clipboardData.items.add(new File([new Uint8Array(bytes)], "b.png", { type: "image/png" }));
      field.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
    },
    [...buffer],
  );
  await expect(button(page, "Remove the image")).toHaveCount(2);
  await send(page, "What is this?");
  await expect(chat(page).locator("img")).toHaveCount(2);
  await expect(chat(page).locator("img").last()).toHaveJSProperty("naturalWidth", 60);
  await expect(chat(page)).toContainText("A picture.");

  await send(page, "/compact");
  await expect(chat(page)).toContainText("Compacted");
  await composer(page).fill("Half a thought");
  await page.reload();
  await expect(composer(page)).toHaveValue("Half a thought");
});

test("approvals and questions, and a Graph task's", async ({ page, rutter }) => {
  const write = (name: string) =>
    calls("Write", { path: join(rutter.workspace, name), content: "export A=1\n" });
  await rutter.script([
    write(".envrc"),
    write(".mcp.json"),
    calls("Ask", { question: "Which colour?", choices: ["Red", "Blue"] }),
    says("Chosen."),
  ]);
  await rutter.open(page);
  await send(page, "Set it up");

  await expect(page.getByRole("region", { name: /May Rutter write .*envrc/ }).locator(".added")).toHaveText(
    "export A=1",
  );
  await expect(composer(page)).toBeFocused();
  await page.keyboard.press("Control+i");
  await page.keyboard.press("Enter");
  const second = page.getByRole("region", { name: /May Rutter write .*mcp\.json/ });
  await second.getByRole("textbox").fill("Not that one");
  await second.getByRole("button", { name: "Deny" }).click();
  await button(page, "Blue").click();
  await expect(chat(page)).toContainText(/Allowed once.*Chosen\./s);
  await expect(chat(page)).toContainText(/Not that one.*answers: Blue/s);
  expect(rutter.read(".envrc")).toBe("export A=1\n");
  expect(existsSync(join(rutter.workspace, ".mcp.json"))).toBe(false);

  // The task has a model of its own, so that it and its supervisor do not race for steps.
  await rutter.script([calls("Ask", { question: "May I go on?", choices: ["Surely"] }), says("Went on.")]);
  const config = `[providers.helper]\nprotocol = "openai-chat"\nbase_url = "${rutter.modelUrl}"`;
  const plan = calls("graph_submit", {
    tasks: [{ id: "probe", prompt: "Ask first", model: "helper/small" }],
  });
  await rutter.script([plan, calls("graph_wait", {}), says("All done.")], { config });
  await button(page, "Graph").click();
  await expect(button(page, "Graph")).toHaveAttribute("aria-pressed", "true");
  await send(page, "Split it");
  await expect(page.getByRole("region", { name: "May I go on?" })).toContainText("Task probe");
  await button(page, "Surely").click();
  await chat(page).getByRole("link", { name: "Task probe: completed" }).click();
  await expect(chat(page)).toContainText(/Ask first.*Went on\./s);
  await button(page, "Back to the supervisor").click();
  await expect(chat(page)).toContainText("All done.");
});

test("a model's text stays text, and loads nothing", async ({ page, rutter }) => {
  const bait = new URL("/bait", rutter.modelUrl).href;
  const markup = `<img src="${bait}" onerror="document.title='ran'"><script>document.title='ran'</script>`;
  const text = [
    markup,
    `![leak](${bait}) ![inline](data:image/png;base64,AAAA)`,
    "[a](javascript:alert(1)) [b](JaVaScRiPt&colon;alert(1)) [c](file:///etc/passwd) [d](/app.js) [e](#/settings)",
    `[fine](${bait}) <mailto:a@example.com>`,
    `\`\`\`constructor\n${markup}\n\`\`\`\n\n\`\`\`html\n${markup}\n\`\`\``,
    `${"*".repeat(5000)}deep${"*".repeat(5000)} ${"[".repeat(5000)}`,
    "The end.",
    `${"> ".repeat(2000)}deep`,
  ].join("\n\n");
  const odd = [
    { name: "constructor", arguments: { markup } },
    { name: "Edit", arguments: { path: markup, old_string: [null], new_string: {} } },
    { name: "Tasks", arguments: { tasks: [null, { text: {} }] } },
  ];
  await rutter.script([says(text), { reply: { calls: odd } }]);
  const requested: string[] = [];
  page.on("request", (request) => requested.push(request.url()));
  await rutter.open(page, `/session/${await rutter.run(markup)}`);

  await expect(chat(page)).toContainText("The end.");
  await expect(chat(page).locator(".markdown")).toContainText(markup);
  await expect(page.locator("#root").locator("img, script, iframe")).toHaveCount(0);
  const links = await chat(page)
    .locator("a")
    .evaluateAll((all) => all.map((link) => link.getAttribute("href")));
  expect(new Set(links)).toEqual(new Set([bait, "mailto:a@example.com"]));
  await send(page, "Now call oddly");
  await page.getByRole("button", { name: "Failed Tasks" }).click();
  await expect(chat(page).locator(".task-list")).toBeAttached();
  expect(await page.title()).not.toBe("ran");
  expect(requested.filter((url) => url.includes("bait"))).toEqual([]);
});
